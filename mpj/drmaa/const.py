"""The constants of DRMAA 1.0, under the names that the `drmaa` package gives them."""

import locale

ENCODING = locale.getpreferredencoding()

ATTR_BUFFER = CONTACT_BUFFER = DRM_SYSTEM_BUFFER = DRMAA_IMPLEMENTATION_BUFFER = 1024
ERROR_STRING_BUFFER = JOBNAME_BUFFER = 1024
SIGNAL_BUFFER = 32
NO_MORE_ELEMENTS = 25

TIMEOUT_NO_WAIT, TIMEOUT_WAIT_FOREVER = 0, -1
JOB_IDS_SESSION_ALL, JOB_IDS_SESSION_ANY = b"DRMAA_JOB_IDS_SESSION_ALL", b"DRMAA_JOB_IDS_SESSION_ANY"
SUBMISSION_STATE_HOLD, SUBMISSION_STATE_ACTIVE = "drmaa_hold", "drmaa_active"
PLACEHOLDER_HD, PLACEHOLDER_WD, PLACEHOLDER_INCR = b"$drmaa_hd_ph$", b"$drmaa_wd_ph$", b"$drmaa_incr_ph$"

# What to run
REMOTE_COMMAND, V_ARGV, V_ENV, WD = b"drmaa_remote_command", b"drmaa_v_argv", b"drmaa_v_env", b"drmaa_wd"
# How to queue it
JOB_NAME, JOB_CATEGORY, JS_STATE = b"drmaa_job_name", b"drmaa_job_category", b"drmaa_js_state"
NATIVE_SPECIFICATION = b"drmaa_native_specification"
# Streams
INPUT_PATH, OUTPUT_PATH, ERROR_PATH = b"drmaa_input_path", b"drmaa_output_path", b"drmaa_error_path"
JOIN_FILES, TRANSFER_FILES = b"drmaa_join_files", b"drmaa_transfer_files"
# Times
START_TIME, DEADLINE_TIME = b"drmaa_start_time", b"drmaa_deadline_time"
WCT_HLIMIT, WCT_SLIMIT = b"drmaa_wct_hlimit", b"drmaa_wct_slimit"
DURATION_HLIMIT, DURATION_SLIMIT = b"drmaa_duration_hlimit", b"drmaa_duration_slimit"
# Mail
V_EMAIL, BLOCK_EMAIL = b"drmaa_v_email", b"drmaa_block_email"


class JobState:
    UNDETERMINED = "undetermined"
    QUEUED_ACTIVE, RUNNING, DONE, FAILED = "queued_active", "running", "done", "failed"
    USER_ON_HOLD, SYSTEM_ON_HOLD, USER_SYSTEM_ON_HOLD = "user_on_hold", "system_on_hold", "user_system_on_hold"
    USER_SUSPENDED, SYSTEM_SUSPENDED = "user_suspended", "system_suspended"
    USER_SYSTEM_SUSPENDED = "user_system_suspended"


class JobControlAction:
    SUSPEND, RESUME, HOLD, RELEASE, TERMINATE = "suspend", "resume", "hold", "release", "terminate"


class JobSubmissionState:
    HOLD_STATE, ACTIVE_STATE = SUBMISSION_STATE_HOLD, SUBMISSION_STATE_ACTIVE


_ACTIONS = ("suspend", "resume", "hold", "release", "terminate")
# In the C binding's codes, the high digit is the stage, and the low bits say who has paused the job.
_STATES = {0x00: "undetermined", 0x10: "queued_active", 0x20: "running", 0x30: "done", 0x40: "failed"}
for _bits, _who in enumerate(["system", "user", "user_system"], 1):
    _STATES |= {0x10 | _bits: f"{_who}_on_hold", 0x20 | _bits: f"{_who}_suspended"}


def job_state(code: int) -> str:
    return _STATES[code]


def status_to_string(status: int) -> str:
    return job_state(status)


def control_action_to_string(code: int) -> str:
    return _ACTIONS[code]


def string_to_control_action(operation: str) -> int:
    return _ACTIONS.index(operation)


def submission_state(code: int) -> str:
    return (SUBMISSION_STATE_HOLD, SUBMISSION_STATE_ACTIVE)[code]
