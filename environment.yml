name: riskbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  # conda picks a CUDA build where it finds an NVIDIA driver, and a CPU build elsewhere.
  # Leave torchvision out: with it, conda's solver picks CPU builds of both.
  - pytorch>=2.11
  - numpy>=2
  - scipy>=1.13
  - matplotlib-base>=3.9
  - charset-normalizer>=3.4
  - cloudpickle
  - filelock
  - openpyxl
  - pandas>=2.2
  - pillow
  - pooch>=1.8
  - psutil
  - pyarrow
  - tqdm
  - ipykernel
  - ipywidgets>=8.1
  - jupyter-book>=1.0.4,<2
  - jupyterlab
  - jupytext>=1.16
  - mlxtend
  - papermill>=2.6
  - pip
  # Riskbook itself, with the site's pinned theme and its offline MathJax.
  - pip:
      - --editable .[book]
