"""Python imports this as a stand-in pod starts, and it then behaves as the platform does.

POD_MOUNT    a folder that gcsfuse has mounted for another user: nothing in it takes a mode, an owner or a time
POD_KILLED   the task is killed, as for lack of memory, when it first writes there
"""

import errno
import os
import signal
import sys

MOUNT, KILLED = os.environ.get("POD_MOUNT"), os.environ.get("POD_KILLED")


def watch(event, arguments):
    if MOUNT and event in ("os.chmod", "os.chown", "os.utime") and str(arguments[0]).startswith(MOUNT):
        raise PermissionError(errno.EPERM, "Operation not permitted", str(arguments[0]))
    if KILLED and event == "open" and str(arguments[0]).startswith(KILLED) and arguments[2] & os.O_CREAT:
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(watch)
