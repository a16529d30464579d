# Turns a command's --help into a man page. write-manual sets the environment.

function escaped(text) {
	gsub(/\\/, "\\\\e", text)
	gsub(/-/, "\\-", text)
	gsub(/'/, "\\(aq", text)
	gsub(/`/, "\\(ga", text)
	gsub(/~/, "\\(ti", text)
	return "\\&" text
}

function verbatim(wanted) {
	if (wanted != in_verbatim)
		print wanted ? ".nf" : ".fi"
	in_verbatim = wanted
}

function section(title) {
	verbatim(0)
	if (title != current)
		print ".SH \"" title "\""
	else if (after_blank || in_item)
		print ".PP"
	current = title
	after_blank = in_item = 0
}

# The first `width` characters of the line are the term.
function item(title, width,    term, text) {
	term = substr($0, 1, width)
	text = substr($0, width + 1)
	gsub(/^ +| +$/, "", term)
	sub(/^ +/, "", text)
	after_blank = in_item = 0
	section(title)
	print ".TP\n\\fB" escaped(term) "\\fR\n" escaped(text)
	in_item = 1
}

BEGIN {
	printf ".TH %s 1 %s \"vmm %s\"\n.ad l\n.nh\n", toupper(ENVIRON["name"]), ENVIRON["date"], ENVIRON["version"]
	section("NAME")
	print ENVIRON["name"] " \\- " escaped(ENVIRON["summary"])
	in_verbatim = 0
}

/^$/ { after_blank = 1; next }
# The overview opens with what the NAME section has said.
current == "NAME" && !/^[Uu]sage:/ { next }
sub(/^[Uu]sage: */, "") { section("SYNOPSIS"); print escaped($0); next }
current == "SYNOPSIS" && !after_blank { print ".br\n" escaped($0); next }
/^[Ee]xamples?:$/ { section("EXAMPLES"); next }
/^[A-Z][a-z]+:$/ { section(toupper(substr($0, 1, length($0) - 1))); next }
current == "COMMANDS" && match($0, /^  [a-z][a-z -]* /) { item(current, RLENGTH); next }
current != "EXAMPLES" && match($0, /^ +(-[a-zA-Z], )?--[a-z0-9-]+( [^ a-z(][^ ]*)?/) {
	item(current ~ /SYNOPSIS|DESCRIPTION/ ? "OPTIONS" : current, RLENGTH)
	next
}
in_item && !after_blank && sub(/^ +/, "") { print escaped($0); next }

{
	if (current == "SYNOPSIS")
		section("DESCRIPTION")
	else if (after_blank || in_item)
		section(current)
	verbatim(/^ /)
	print escaped($0)
}

END {
	section("SEE ALSO")
	count = split(ENVIRON["see_also"], pages)
	for (i = 1; i <= count; i++)
		print ".BR " escaped(pages[i]) " (1)" (i < count ? "," : "")
	print ".PP\nThe manual is in " escaped(ENVIRON["docs"]) "."
}
