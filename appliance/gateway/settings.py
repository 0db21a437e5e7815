"""`config/gateway.toml`: the gateway's limits and its webhook."""

from functools import lru_cache
from typing import Annotated, Literal, TypeVar, cast
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from appliance.core.codes import ApplianceError
from appliance.core.job import MAX_FILES, MAX_INPUT_BYTES
from appliance.core.model import Model, SchemaVersion
from appliance.home.layout import Home

EventName = Literal["waiting", "finished", "held", "attempt"]
_Count = Annotated[int, Field(ge=1, le=1 << 50)]
_File = TypeVar("_File", bound=Model)


class BadConfig(ApplianceError):
    """One of the gateway's files in `config/` cannot be read, so no token is honoured."""


def _check_address(url: str) -> str:
    parts = urlsplit(url)
    plain = url.isascii() and url.isprintable() and " " not in url
    if not plain or parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an http:// or https:// address, in ASCII and with no space")
    return url


class GatewayLimits(Model):
    upload_bytes: Annotated[_Count, Field(le=MAX_INPUT_BYTES)] = 4 << 30
    upload_files: Annotated[_Count, Field(le=MAX_FILES)] = MAX_FILES
    upload_idle_seconds: Annotated[_Count, Field(le=3600)] = 60
    queue_bytes: _Count = 16 << 30
    queue_entries: _Count = 10_000
    inbox_entries: _Count = 10_000
    # The rest are for each token.
    requests_per_minute: _Count = 12_000
    uploads_per_minute: _Count = 600
    open_requests: _Count = 200
    open_uploads: _Count = 16


class Webhook(Model):
    url: Annotated[str, AfterValidator(_check_address)]
    events: list[EventName] = Field(default=["waiting", "finished", "held"])
    tries: Annotated[int, Field(ge=1, le=8)] = 5
    timeout_seconds: Annotated[int, Field(ge=1, le=60)] = 10


class GatewaySettings(Model):
    schema_version: SchemaVersion
    limits: GatewayLimits = Field(default_factory=GatewayLimits)
    webhook: Webhook | None = None


@lru_cache(maxsize=4)
def _parse(model: type[Model], data: bytes) -> Model:
    return model.parse_toml(data)


def read_config(home: Home, name: str, model: type[_File]) -> _File:
    """A file in `config/` as it is on disk now. An absent file means the model's defaults."""
    try:
        return cast(_File, _parse(model, (home.config / name).read_bytes()))
    except FileNotFoundError:
        return model.parse({"schema_version": 1})
    except UnicodeDecodeError:
        raise BadConfig(f"config/{name} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise BadConfig(f"config/{name}: {error}") from None
    except OSError as error:
        raise BadConfig(f"config/{name}: {error.strerror}; it should be a file with mode 0644") from None


def read_settings(home: Home) -> GatewaySettings:
    return read_config(home, "gateway.toml", GatewaySettings)
