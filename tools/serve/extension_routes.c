#include "tools/serve/router.h"

const struct route extension_routes[] = {
	{0},
};
