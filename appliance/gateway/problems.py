"""Each failure's HTTP status and words."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from appliance.client import IdTaken, NotFound
from appliance.client.http.wire import Problem
from appliance.core.codes import ApplianceError, Code, Refusal, Unavailable
from appliance.gateway.settings import BadConfig
from appliance.home.log import Damaged
from appliance.home.room import is_full

log = logging.getLogger("appliance.gateway")

_STATUS_OF_CODE = {Code.NO_BOUND_JOB: 404, Code.RECEIPT_TOO_LARGE: 413}


class Denied(HTTPException):
    """One of the gateway's own rules turned the request away."""


EXPECTED = (HTTPException, RequestValidationError, ApplianceError, OSError, ClientDisconnect)


def _status_and_detail(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            return 422, "; ".join(f"{fault['loc'][1]}: {fault['msg']}" for fault in error.errors())
        case Refusal():
            return _STATUS_OF_CODE.get(error.code, 422), error.detail
        case BadConfig():
            # The caller has not been identified, so the cause goes to the admin alone.
            log.error("%s", error)
            return 503, "the gateway's config is malformed; its own log names the fault"
        case OSError():
            log.error("%s", error)
            return 507 if is_full(error) else 503, f"the gateway cannot use the home: {error.strerror}"
        case ClientDisconnect():
            return 400, "the connection closed in the middle of the body"
    return {NotFound: 404, IdTaken: 409, Unavailable: 503, Damaged: 503}.get(type(error), 400), str(error)


def describe(error: Exception) -> tuple[int, Problem]:
    status, detail = _status_and_detail(error)
    return status, Problem(detail=detail, code=error.code if isinstance(error, Refusal) else None)
