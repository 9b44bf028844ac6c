"""Hard pseudo-cell types, as published (section 2.1.2), and what the soft clusters share with them.

- `space`: a sample of the cells, a choice of genes, and their principal components.
- `paper`: K-means and batch correction in turn.
- `classifier`: assigns any cell to the nearest centre as its batch shows it.
- `estimate`: the result of either flavor, as the reader sees it.
"""
