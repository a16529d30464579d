#include "tools/serve/router.h"

const struct route template_routes[] = {
	{0},
};
