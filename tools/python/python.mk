# The Python client is installed as source, for `pip install PREFIX/share/vmm/python`.

INSTALL_FILES += $(foreach file,$(wildcard $(addprefix tools/python/,pyproject.toml vmm/py.typed \
	vmm/*.py examples/*.py)),$(file):$(file:tools/%=share/vmm/%))
