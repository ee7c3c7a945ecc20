"""What `import torch_scatter` gives after `coalesce.torch_scatter.install()`."""

import sys

from coalesce.torch_scatter._installing import fill_package

fill_package(sys.modules[__name__])
