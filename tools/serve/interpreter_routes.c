#include "tools/serve/router.h"

const struct route interpreter_routes[] = {
	{0},
};
