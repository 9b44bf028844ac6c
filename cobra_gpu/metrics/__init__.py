"""Whether a correction worked: the COBRA paper's scores (section 2.4), and one call that gives them all."""

from cobra_gpu.metrics._comparison import Comparison, compare
from cobra_gpu.metrics._differential import DEScores, de_scores, t_test
from cobra_gpu.metrics._embedding import ari, asw, batch_asw, pcr

__all__ = ["Comparison", "DEScores", "ari", "asw", "batch_asw", "compare", "de_scores", "pcr", "t_test"]
