#include "tools/serve/router.h"

const struct route snapshot_routes[] = {
	{0},
};
