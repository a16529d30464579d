#include "tools/serve/router.h"

const struct route filesystem_routes[] = {
	{0},
};
