# The order of the ledger: each source's sections, with regular expressions for the
# places in them. Of several places that a row names, the first named counts.
paper:
  §1 Introduction: ['Abstract', '§1']
  §2 Framework: ['§2']
  §3 The risk entropy: ['§3', 'Fig\. 1(\(\w\))?']
  §4 Empirical estimate of risk entropy: ['§4', 'Fig\. 2']
  §5 Results: ['Fig\. [34](\(\w\))?', '§5']
  §6 Discussion: ['§6']
  App. A Realisable perceptron: ['App\. A']
  App. B Asymptotic convergence: ['App\. B']
  App. C The unrealisable perceptron: ['Fig\. 5', 'App\. C']
  App. D Hebbian learning: ['App\. D']
  App. E MCMC details: ['App\. E']
  App. F Experimental details: ['App\. F']
post:
  Introduction and key points:
    - 'Introduction|Double.descent'
    - 'Key points?( \d)?'
  Information criteria:
    - 'BIC formula'
    - 'Polynomial example'
    - 'four fits'
    - 'BIC table'
    - 'regular model'
    - 'linear model'
    - 'singular network|Effective dimension'
  The free energy formula:
    - 'Generalisation and free energy|Model selection'
    - 'realisable|finite variance'
    - 'Free energy formula'
    - 'WBIC'
    - 'most singular point'
    - 'Accuracy.complexity'
  Why singular models can generalise well:
    - 'generalisation loss'
    - 'WAIC|cross.validation'
    - 'Singular against regular'
    - 'SGD'
    - 'neighbourhood'
  The two examples:
    - 'Example 1'
    - 'potential well'
    - 'Animation 1'
    - 'Example 2'
    - 'C ?= ?0\.1'
    - 'Animation 2'
    - 'Asymptotic analysis'
  Outlook:
    - 'Phase|Where are we going|Outlook|Closing'
  Footnotes:
    - 'Footnote \d\b'
    - 'Footnote \d\d'
