#include "tools/serve/router.h"

const struct route proxy_routes[] = {
	{0},
};
