"""Which C libraries must exist here. They are optional to an install, but a failed build fails the tests."""

import platform
import runpy
import sys

from tests.servers import ROOT

extensions = runpy.run_path(ROOT / "setup.py")["extensions"]
#: The last part of each library's name, such as `_avx2`.
LIBRARIES = {each.name.rpartition(".")[2] for each in extensions(sys.platform, platform.machine())}
