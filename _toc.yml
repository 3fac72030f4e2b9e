format: jb-book
root: book/index
parts:
  - caption: Risk entropy, exactly
    numbered: 1
    chapters:
      - file: notebooks/01-gibbs-learning
      - file: notebooks/02-unrealisable-perceptron
      - file: notebooks/03-hebbian
      - file: notebooks/04-gardner
      - file: notebooks/05-growth-exponent
  - caption: Singular learning
    numbered: 1
    chapters:
      - file: notebooks/06-bic
      - file: notebooks/07-free-energy
      - file: notebooks/08-wbic
      - file: notebooks/09-learning-coefficient
  - caption: Measuring
    numbered: 1
    chapters:
      - file: notebooks/10-boltzmann-risk
      - file: notebooks/11-minibatch-mcmc
      - file: notebooks/12-mnist-entropy
      - file: notebooks/13-learning-curves
      - file: notebooks/14-cifar-entropy
      - file: notebooks/15-stability
  - caption: Beyond
    numbered: 1
    chapters:
      - file: notebooks/16-training-ratio
      - file: notebooks/17-attunement
      - file: notebooks/18-your-model
  - caption: Further
    numbered: 1
    chapters:
      - file: notebooks/19-capacity
      - file: notebooks/20-infinite-width
      - file: notebooks/21-margin
      - file: notebooks/22-network-phases
  - caption: In closing
    chapters:
      - file: book/conclusion
  - caption: Reference
    chapters:
      - file: book/ledger
      - file: book/gallery
      - file: book/glossary
      - file: book/notation
      - file: book/references
      - file: book/status
  - caption: Manual
    chapters:
      - file: book/manual/running
      - file: book/manual/measuring
      - file: book/manual/models
      - file: book/manual/posteriors
      - file: book/manual/local-learning-coefficient
      - file: book/manual/gpu
      - file: book/manual/long-runs
      - file: book/manual/api
      - file: book/manual/data
      - file: book/manual/samplers
      - file: book/manual/network-moves
      - file: book/manual/benchmarks
      - file: book/manual/file-formats
      - file: book/manual/contributing
      - file: book/manual/writing-a-chapter
      - file: book/manual/publishing
