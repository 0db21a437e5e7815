from appliance.experiment.requests import _sealed_set_warnings as closing_warnings

__all__ = ["closing_warnings"]
