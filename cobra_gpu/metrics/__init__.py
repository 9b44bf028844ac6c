"""Whether a correction worked: a verdict, the COBRA paper's scores (section 2.4), and one call for them all."""

from cobra_gpu.metrics._comparison import Comparison, compare
from cobra_gpu.metrics._differential import DEScores, de_scores, t_test
from cobra_gpu.metrics._embedding import ari, asw, batch_asw, pcr
from cobra_gpu.metrics._verdict import Verdict

__all__ = [
    "Comparison",
    "DEScores",
    "Verdict",
    "ari",
    "asw",
    "batch_asw",
    "compare",
    "de_scores",
    "pcr",
    "t_test",
]
