/* The report's headlines as SVG: a panel for each unit, on a logarithmic scale. */
#include <math.h>

#include "tools/bench/report.h"
#include "vmm/base/text.h"

#define WIDTH 1000
#define MARGIN 16
#define PLOT_LEFT 540
#define PLOT_RIGHT 930
#define ROW 19
#define LABEL_BYTES 56
#define SMALLEST 1e-4
#define LARGEST 1e9

#define OURS "#1565c0"
#define OTHERS "#d9730d"

struct chart {
	struct buf body;
	int y;            /* the last baseline used */
	double low, high; /* the panel's ends, as powers of ten */
};

static void put_text(struct chart *chart, int x, const char *attributes, struct slice text)
{
	SCOPED_BUF safe = {0};

	text_escape(&safe, text, TEXT_ONE_LINE);
	buf_printf(&chart->body, "<text x=\"%d\" y=\"%d\"%s>", x, chart->y, attributes);
	for (size_t i = 0; i < safe.len; i++) {
		const uint8_t *at = safe.data + i;

		if (strchr("&<>", *at))
			buf_printf(&chart->body, "&#%d;", *at);
		/* U+FFFE and U+FFFF are not XML. */
		else if (safe.len - i >= 3 && at[0] == 0xef && at[1] == 0xbf && at[2] >= 0xbe)
			i += 2;
		else
			buf_append(&chart->body, at, 1);
	}
	buf_printf(&chart->body, "</text>\n");
}

static double power_of(double value)
{
	return log10(fmin(fmax(value, SMALLEST), LARGEST));
}

static int x_of(const struct chart *chart, double value)
{
	return PLOT_LEFT + (int)((power_of(value) - chart->low) / (chart->high - chart->low) *
				 (PLOT_RIGHT - PLOT_LEFT));
}

static void put_line(struct chart *chart, int x1, int y1, int x2, int y2, const char *colour,
		     int width)
{
	buf_printf(&chart->body, "<path d=\"M%d %dL%d %d\" stroke=\"%s\" stroke-width=\"%d\"/>\n",
		   x1, y1, x2, y2, colour, width);
}

static void put_row(struct chart *chart, const json_t *result)
{
	const char *colour = text_is(result, "subject", "vmm") ? OURS : OTHERS;
	double p50 = number_of(result, "p50"), target = number_of(result, "target");
	int x = x_of(chart, p50), end = x_of(chart, fmax(p50, number_of(result, "p99")));
	int middle = (chart->y += ROW) - 4;
	SCOPED_BUF label = {0};

	result_title(result, &label);
	label.len = min_u64(label.len, LABEL_BYTES);
	put_text(chart, MARGIN, "", buf_slice(&label));
	label.len = 0;
	buf_printf(&label, "%.*s", LABEL_BYTES / 2, text_of(result, "name"));
	put_text(chart, PLOT_LEFT - 10, " text-anchor=\"end\" fill=\"#666\"", buf_slice(&label));
	put_line(chart, PLOT_LEFT, middle, x, middle, "#e4e4e4", 1);
	put_line(chart, x, middle, end, middle, colour, 2);
	buf_printf(&chart->body, "<circle cx=\"%d\" cy=\"%d\" r=\"4\" fill=\"%s\"/>\n", x, middle,
		   colour);
	if (target > 0)
		put_line(chart, x_of(chart, target), middle - 7, x_of(chart, target), middle + 7,
			 "#222", 2);
	label.len = 0;
	buf_printf(&label, p50 >= 100 ? "%.0f" : "%.3g", p50);
	put_text(chart, WIDTH - MARGIN, " text-anchor=\"end\"", buf_slice(&label));
}

/* Sets the scale, and returns the number of rows. */
static int fit_panel(struct chart *chart, const json_t *results, const char *unit)
{
	const json_t *result;
	int rows = 0;
	size_t i;

	chart->low = power_of(LARGEST);
	chart->high = power_of(SMALLEST);
	json_array_foreach (results, i, result) {
		double p50 = number_of(result, "p50"), target = number_of(result, "target");

		if (!text_is(result, "unit", unit))
			continue;
		rows++;
		chart->low =
			fmin(chart->low, floor(power_of(target > 0 ? fmin(p50, target) : p50)));
		chart->high =
			fmax(chart->high,
			     ceil(power_of(fmax(fmax(p50, target), number_of(result, "p99")))));
	}
	chart->high = fmax(chart->high, chart->low + 1);
	return rows;
}

static void put_panel(struct chart *chart, const json_t *results, const char *unit)
{
	int rows = fit_panel(chart, results, unit);
	const json_t *result;
	size_t i;

	chart->y += 2 * ROW;
	put_text(chart, MARGIN, " font-weight=\"bold\"", slice_of_str(unit));
	for (int power = (int)chart->low; power <= (int)chart->high; power++) {
		int x = x_of(chart, pow(10, power));

		put_line(chart, x, chart->y + 5, x, chart->y + rows * ROW + 5, "#ccc", 1);
		buf_printf(
			&chart->body,
			"<text x=\"%d\" y=\"%d\" text-anchor=\"middle\" fill=\"#666\">%g</text>\n",
			x, chart->y, pow(10, power));
	}
	json_array_foreach (results, i, result)
		if (text_is(result, "unit", unit))
			put_row(chart, result);
}

static void put_host(struct chart *chart, const json_t *host)
{
	SCOPED_BUF line = {0};

	host_summary(host, &line);
	chart->y += ROW;
	put_text(chart, MARGIN, " fill=\"#666\"", buf_slice(&line));
}

void report_as_svg(const json_t *report, struct buf *out)
{
	const json_t *results = json_object_get(report, "results"), *item;
	json_t *drawn = json_object();
	struct chart chart = {.y = 26};
	size_t i;

	put_text(&chart, MARGIN, " font-size=\"15\" font-weight=\"bold\"",
		 slice_of_str("vmm bench: less is better"));
	chart.y += ROW;
	put_text(&chart, MARGIN, "",
		 slice_of_str("A dot is p50, its line ends at p99, and a black bar is the target. "
			      "Blue is vmm, and orange is not. The scales are logarithmic."));
	put_host(&chart, json_object_get(report, "host"));
	json_array_foreach (json_object_get(report, "other_hosts"), i, item)
		put_host(&chart, item);
	json_array_foreach (results, i, item) {
		const char *unit = text_of(item, "unit");

		if (!json_object_get(drawn, unit))
			put_panel(&chart, results, unit);
		json_object_set_new(drawn, unit, json_true());
	}
	buf_printf(out,
		   "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
		   "viewBox=\"0 0 %d %d\" "
		   "font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n"
		   "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
		   WIDTH, chart.y + ROW, WIDTH, chart.y + ROW);
	buf_append(out, chart.body.data, chart.body.len);
	buf_printf(out, "</svg>\n");
	out->failed |= chart.body.failed;
	buf_free(&chart.body);
	json_decref(drawn);
}
