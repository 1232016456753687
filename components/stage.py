"""The components' decorator. A running task cannot import this module, because KFP then hides `dsl.component`."""

from kfp import dsl

# The code is baked into the image, so nothing is installed when a task starts. The DAG names each task's real image.
component = dsl.component(base_image="whosaid-python", install_kfp_package=False)
