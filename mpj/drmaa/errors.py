"""The exceptions of DRMAA 1.0."""


class DrmaaException(Exception):
    pass


class AlreadyActiveSessionException(DrmaaException):
    """This process has a session already."""


class NoActiveSessionException(DrmaaException):
    """No session has been initialised."""


class InvalidContactStringException(DrmaaException):
    """The contact names no scheduler or session."""


class DrmsInitException(DrmaaException):
    """The private scheduler could not be started."""


class DrmCommunicationException(DrmaaException):
    """The scheduler is out of reach."""


class DeniedByDrmException(DrmaaException):
    """The job could never run."""


class TryLaterException(DrmaaException):
    """The scheduler cannot store anything now."""


class InvalidJobException(DrmaaException):
    """There is no such job, or it has been waited for."""


class InvalidJobTemplateException(DrmaaException):
    """The template has been deleted, or is not one."""


class ExitTimeoutException(DrmaaException):
    """The job did not end in time."""


class HoldInconsistentStateException(DrmaaException):
    """Only a waiting job can be held."""


class ReleaseInconsistentStateException(DrmaaException):
    """Only a held job can be released."""


class SuspendInconsistentStateException(DrmaaException):
    """Only a running job can be suspended."""


class ResumeInconsistentStateException(DrmaaException):
    """Only a suspended job can be resumed."""


class AuthorizationException(DrmaaException):
    """Never raised here."""


class DefaultContactStringException(DrmaaException):
    """Never raised here."""


class NoDefaultContactStringSelectedException(DrmaaException):
    """Never raised here."""


class DrmsExitException(DrmaaException):
    """Never raised here."""


class IllegalStateException(DrmaaException):
    """Never raised here."""


class InternalException(DrmaaException):
    """Never raised here."""


class InvalidArgumentException(DrmaaException, AttributeError):
    """A call's argument is wrong."""


class InvalidAttributeFormatException(DrmaaException, AttributeError):
    """A value is not written as the standard says."""


class InvalidAttributeValueException(DrmaaException, AttributeError):
    """A value is well formed, and cannot be used."""


class UnsupportedAttributeException(DrmaaException, AttributeError):
    """The attribute asks for what mpjrun does not do."""


class ConflictingAttributeValuesException(DrmaaException, AttributeError):
    """Two attributes contradict each other."""


class OutOfMemoryException(DrmaaException, MemoryError):
    """Never raised here."""
