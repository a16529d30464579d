#include "tools/serve/router.h"

const struct route process_routes[] = {
	{0},
};
