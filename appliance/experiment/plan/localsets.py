from appliance.experiment.plan.overlap import shared_group_warnings

__all__ = ["shared_group_warnings"]
