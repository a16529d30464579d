#include "tools/serve/router.h"

const struct route network_routes[] = {
	{0},
};
