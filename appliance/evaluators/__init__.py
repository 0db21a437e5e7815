"""A climb as the evaluator of OpenEvolve, GEPA, Optuna or a loop of your own. Start with `Evaluator`."""

from appliance.evaluators.evaluation import Evaluation
from appliance.evaluators.evaluator import Evaluator, SearchStopped

__all__ = ["Evaluation", "Evaluator", "SearchStopped"]
