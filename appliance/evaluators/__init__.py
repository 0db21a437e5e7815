"""A climb as the evaluator of OpenEvolve, GEPA, Optuna or a loop of your own. Start with `Evaluator`."""

from appliance.evaluators.evaluator import Evaluator, SearchStopped
from appliance.experiment.results.evaluation import Evaluation

__all__ = ["Evaluation", "Evaluator", "SearchStopped"]
