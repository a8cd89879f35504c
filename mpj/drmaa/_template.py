"""DRMAA job templates. Each attribute is validated when it is set, as far as it can be without the others."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar

from mpj.drmaa import _times, const, errors

_T = TypeVar("_T")


def _text(value: Any) -> str:
    text = os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else "" if value is None else str(value)
    if "\0" in text:
        raise errors.InvalidAttributeValueException(f"{text!r} has a NUL character")
    return text


def _texts(values: Iterable[Any]) -> list[str]:
    if isinstance(values, str | bytes):
        raise errors.InvalidAttributeFormatException(f"expected a list, not {values!r}")
    return list(map(_text, values))


def _variables(values: Mapping[Any, Any]) -> dict[str, str]:
    if bad := [name for name in map(_text, values) if not name or "=" in name]:
        raise errors.InvalidAttributeValueException(f"{bad[0]!r} cannot be a variable's name")
    return {_text(name): _text(value) for name, value in values.items()}


def _path(value: Any) -> str:
    if (text := _text(value)) and not text.partition(":")[2]:
        raise errors.InvalidAttributeFormatException(f"{text!r} is not [host]:path; did you mean {':' + text!r}?")
    return text


def _state(value: Any) -> str:
    if (text := _text(value)) not in (const.SUBMISSION_STATE_ACTIVE, const.SUBMISSION_STATE_HOLD):
        raise errors.InvalidAttributeValueException(f"{text!r} is not a JobSubmissionState")
    return text


def _stamp(value: Any) -> str:
    if text := _text(value):
        _times.moment(text, time.time())
    return text


def _limit(value: Any) -> int:
    return _times.seconds(_text(value) if isinstance(value, bytes) else value or 0)


def _no_transfer(value: Any) -> str:
    if _text(value):
        raise errors.UnsupportedAttributeException("mpjrun transfers no files; see --ship in nativeSpecification")
    return ""


class _Attribute(Generic[_T]):
    def __init__(self, name: bytes, check: Callable[[Any], _T], default: Any = "") -> None:
        self.name, self._check, self._default = name.decode(), check, default

    def __get__(self, template: "JobTemplate | None", _: object = None) -> _T:
        if template is None:
            return self  # type: ignore[return-value]
        return self._check(template._values().get(self.name, self._default))

    def __set__(self, template: "JobTemplate", value: Any) -> None:
        template._values()[self.name] = self._check(value)


class JobTemplate:
    HOME_DIRECTORY = const.PLACEHOLDER_HD.decode()
    WORKING_DIRECTORY = const.PLACEHOLDER_WD.decode()
    PARAMETRIC_INDEX = const.PLACEHOLDER_INCR.decode()

    remoteCommand = _Attribute(const.REMOTE_COMMAND, _text)
    args = _Attribute(const.V_ARGV, _texts, ())
    jobEnvironment = _Attribute(const.V_ENV, _variables, {})
    workingDirectory = _Attribute(const.WD, _text)
    jobName = _Attribute(const.JOB_NAME, _text)
    jobCategory = _Attribute(const.JOB_CATEGORY, _text)
    jobSubmissionState = _Attribute(const.JS_STATE, _state, const.SUBMISSION_STATE_ACTIVE)
    nativeSpecification = _Attribute(const.NATIVE_SPECIFICATION, _text)
    inputPath = _Attribute(const.INPUT_PATH, _path)
    outputPath = _Attribute(const.OUTPUT_PATH, _path)
    errorPath = _Attribute(const.ERROR_PATH, _path)
    joinFiles = _Attribute(const.JOIN_FILES, bool)
    transferFiles = _Attribute(const.TRANSFER_FILES, _no_transfer)
    startTime = _Attribute(const.START_TIME, _stamp)
    deadlineTime = _Attribute(const.DEADLINE_TIME, _stamp)
    hardWallclockTimeLimit = _Attribute(const.WCT_HLIMIT, _limit)
    softWallclockTimeLimit = _Attribute(const.WCT_SLIMIT, _limit)
    hardRunDurationLimit = _Attribute(const.DURATION_HLIMIT, _limit)
    softRunDurationLimit = _Attribute(const.DURATION_SLIMIT, _limit)
    email = _Attribute(const.V_EMAIL, _texts, ())  # refused at submission, unless blockEmail is set by then
    blockEmail = _Attribute(const.BLOCK_EMAIL, bool)

    def __init__(self, **kwargs: Any) -> None:
        self._given: dict[str, Any] | None = {}
        for name, value in kwargs.items():
            setattr(self, name, value)

    @property
    def attributeNames(self) -> list[str]:
        """The scalar attributes that mpjrun supports."""
        names = [attribute.name for attribute in vars(JobTemplate).values() if isinstance(attribute, _Attribute)]
        return [name for name in names if not name.startswith(("drmaa_v_", "drmaa_transfer"))]

    def delete(self) -> None:
        self._given = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def _values(self) -> dict[str, Any]:
        if self._given is None:
            raise errors.InvalidJobTemplateException("the template has been deleted")
        return self._given
