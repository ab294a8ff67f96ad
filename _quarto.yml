project:
  type: website
  output-dir: _docs

filters:
  - readme_links.lua

execute:
  enabled: false

format:
  html:
    theme: default
    css: styles.css
    toc: true
    toc-depth: 2
    html-math-method: mathml
    highlight-style: github
    code-copy: true
    grid:
      body-width: 900px
      sidebar-width: 270px
      margin-width: 200px

website:
  title: treeweights_nb
  favicon: favicon.svg
  page-navigation: true
  bread-crumbs: false
  search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - text: Overview
        href: index.ipynb
      - section: Tutorials
        contents: "tutorials/*.ipynb"
      - reference.qmd
      - coming_from.ipynb
      - accuracy.ipynb
      - validity.ipynb
      - effects_and_survival.ipynb
      - benchmarks.ipynb
      - breiman.ipynb
      - text: "---"
      - book.ipynb
      - section: "1. Criteria"
        contents:
          - auto: "1*.ipynb"
      - section: "2. Growing a tree"
        contents:
          - auto: "2*.ipynb"
      - section: "3. Weights and similarity"
        contents:
          - auto: "3*.ipynb"
      - section: "4. Trees and forests"
        contents:
          - auto: "4*.ipynb"
      - section: "5. What the weights give"
        contents:
          - auto: "5*.ipynb"
      - section: "6. Boosting"
        contents:
          - auto: "6*.ipynb"
      - section: "7. Explaining"
        contents:
          - auto: "7*.ipynb"
      - section: "8. Data in, models out"
        contents:
          - auto: "8*.ipynb"
      - section: "9. Machinery"
        contents:
          - auto: "9*.ipynb"
      - text: "---"
      - contributing.ipynb
      - changelog.qmd
