from appliance.experiment.render.wording import in_one_line

__all__ = ["in_one_line"]
