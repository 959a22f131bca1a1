# The web page's tools: a linter, a type checker and a browser. The root Makefile includes this file.
PAGE := server/internal/viewer/page
PAGE_TOOLS := .cache/page
UPLOT := $(PAGE_TOOLS)/node_modules/uplot
BROWSER := .cache/browser

.PHONY: lint-page test-page bench-page

lint: lint-page
test-python test-outside: $(BROWSER)/ready

lint-page: $(PAGE_TOOLS)/ready
	cd $(PAGE) && $(CURDIR)/$(PAGE_TOOLS)/node_modules/.bin/biome ci --error-on-warnings --colors=off
	$(PAGE_TOOLS)/node_modules/.bin/tsc -p $(PAGE)
	! LC_ALL=C.UTF-8 grep -n '.\{121\}' $(PAGE)/*.js $(PAGE)/*.css $(PAGE)/*.html
	cmp $(UPLOT)/LICENSE $(PAGE)/uplot/LICENSE
	cmp $(UPLOT)/dist/uPlot.esm.js $(PAGE)/uplot/uPlot.esm.js
	cmp $(UPLOT)/dist/uPlot.min.css $(PAGE)/uplot/uPlot.min.css
	cmp $(UPLOT)/dist/uPlot.d.ts $(PAGE)/uplot/uPlot.esm.d.ts

test-page: $(VENV)/ready $(BROWSER)/ready
	$(PYTHON) -m pytest -q tests/page

bench-page: build $(VENV)/ready $(BROWSER)/ready
	PYTHONPATH=tests $(PYTHON) -m page.benchmark bin/treepo

# The page embeds a copy of uPlot, which lint-page holds to this version.
$(PAGE_TOOLS)/ready: tests/page/page.mk
	npm install --prefix $(PAGE_TOOLS) --no-save --no-audit --no-fund --ignore-scripts \
	  @biomejs/biome@2.6.12 typescript@7.1.2 uplot@1.6.32
	touch $@

$(BROWSER)/ready:
	tests/page/browser.sh $(BROWSER)
	touch $@
