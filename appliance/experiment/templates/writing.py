from appliance.experiment.templates import write_template as write_starter

__all__ = ["write_starter"]
