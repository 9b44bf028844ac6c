"""Label transfer: which of a reference's cell types each cell of a query is, if any.

- `atlas`: the corrected reference as a mixture of clusters, each of one type. It holds no single cell.
- `placing`: each query cell's probabilities of those clusters, given its batch's offset and depth.
- `novelty`: whether the query's own populations resemble the types that they were given.
- `predict`: the three together.

Passes over a matrix run on its backend. What follows, on cells x components, runs on the host.
"""
