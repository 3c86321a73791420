# Each target sets up what it needs. GUEST_TOOLCHAIN=wasip2 or conda overrides how the WASM target
# is found; see scripts/with-wasm-rust. PLUGINS="NAME ..." limits `make plugins` to those guests.

# Guests have a target folder of their own, so that their builds never wait for the host's.
GUESTS := --workspace --exclude millrace --all-features --target-dir target/guests
SCRIPTS := .ci/run $(filter-out %.py,$(wildcard scripts/* guest-sdk/*/*.sh tests/languages/go/*.sh))

.PHONY: dist plugins-all lint-dependencies lint-languages lint-go lint-java
.PHONY: run build plugins test test-guests test-host test-all soak fuzz fuzzer lint lint-guests lint-scripts bench clean

# Totals the sample invoices. Like `test`, it leaves out the connectors that are Cargo features.
run: plugins
	cargo build --release --no-default-features
	target/release/host run --plugin target/plugins/invoice.wasm --key InvoiceNo --input 'plugins/invoice/in/*.csv'

# target/release/host with every connector, and the plugins.
build: plugins
	cargo build --release

# An archive and an OCI image of target/release/host, in target/dist.
dist:
	cargo build --release
	python3 scripts/dist.py target/release/host target/dist

# target/plugins/NAME.wasm, and the tests' guests as target/test-plugins/NAME.wasm.
plugins:
	scripts/build-plugins $(PLUGINS)

# Also those in Python, JavaScript and C, each by the script that `host plugin build` runs.
OTHER_GUESTS := $(foreach language,py js c,target/plugins/invoice-$(language).wasm \
	target/test-plugins/conform-$(language).wasm target/test-plugins/state-$(language).wasm) \
	target/test-plugins/http-py.wasm target/test-plugins/web-js.wasm
BENCH_GUESTS := target/test-plugins/counter-py.wasm target/test-plugins/counter-js.wasm
BUILD_py := python3 guest-sdk/python/build.py
BUILD_js := node guest-sdk/js/build.js
BUILD_c := sh guest-sdk/c/build.sh
SDK_py := $(wildcard guest-sdk/python/*.py guest-sdk/python/*/*.py)
SDK_js := $(wildcard guest-sdk/js/*.js guest-sdk/js/src/*)
SDK_c := $(wildcard guest-sdk/c/*.sh guest-sdk/c/*/*.[ch])
language = $(lastword $(subst -, ,$*))

plugins-all: plugins $(OTHER_GUESTS) target/test-plugins/upper-go.wasm

.SECONDEXPANSION:
$(OTHER_GUESTS) $(BENCH_GUESTS): %.wasm: \
		$$(wildcard $$(addsuffix /$$(*F)/plugin.*,plugins tests/guests tests/languages/guests)) \
		$$(SDK_$$(language)) $(wildcard wit/*.wit guest-sdk/tools/*)
	mkdir -p $(@D)
	scripts/with-tools $(BUILD_$(language)) $(<D) $@.part
	mv $@.part $@

target/test-plugins/web-js.wasm: tests/guests/conform-js/plugin.js

# A stage in stock Go, with no SDK.
WITH_GO := go=$$(scripts/conda-install go-1 go-nocgo=1.25) && export PATH="$$go:$$PATH"
target/test-plugins/upper-go.wasm: $(wildcard tests/languages/go/* wit/*.wit guest-sdk/tools/*)
	mkdir -p $(@D)
	$(WITH_GO) && scripts/with-tools sh tests/languages/go/build.sh $@.part
	mv $@.part $@

# Every test that needs only Rust.
test: test-guests test-host

test-guests:
	cargo test $(GUESTS) --profile guest-test

test-host: plugins
	cargo test --no-default-features

# Also, with every connector, the tests marked #[ignore], which need more; and that the SDK builds from its package alone.
test-all: test plugins-all
	cargo test --lib -- --include-ignored
	cargo test --test integration -- --ignored
	cargo package --package millrace-guest --all-features --allow-dirty --target-dir target/guests

# The long runs of docs/guarantees.md, which take over an hour.
soak: plugins
	SEEDS=0..10000 REPLAYS=200 cargo test --test integration simulation:: -- --nocapture
	KILLS=1000 cargo test --test integration soak::kills -- --ignored --nocapture
	LOAD_SECONDS=1800 cargo test --test integration soak::load -- --ignored --nocapture

# Gives each target of tests/fuzz to libFuzzer for FUZZ_SECONDS. An input that fails is left in
# target/fuzz/TARGET. Only the host is instrumented, so its libraries need no new build.
FUZZ_SECONDS ?= 600
FUZZ_TARGETS := batch change config envelope file json memento rows scrap template xlsx xml
fuzz: $(FUZZ_TARGETS:%=fuzz-%)

fuzz-%: fuzzer
	mkdir -p target/fuzz/$*/corpus
	cd target/fuzz/$* && FUZZ_TARGET=$* ../../debug/examples/fuzz corpus \
		-max_total_time=$(FUZZ_SECONDS) -timeout=20 -verbosity=0 -print_final_stats=1

fuzzer:
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/scripts/with-coverage CARGO_INCREMENTAL=0 cargo build \
		--example fuzz --features fuzz --config profile.dev.package.millrace.opt-level=1

lint: lint-dependencies lint-languages lint-go lint-java lint-guests lint-scripts
	cargo fmt --all --check
	cargo clippy --all-targets --all-features -- -D warnings
	cargo clippy --all-targets --no-default-features -- -D warnings

# Natively for their tests, and for WASM for their exports.
lint-guests:
	cargo clippy $(GUESTS) --profile guest-test --all-targets -- -D warnings
	scripts/guest-cargo clippy $(GUESTS) --profile guest -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --package millrace-guest --all-features --no-deps \
		--target-dir target/guests --profile guest-test

lint-dependencies:
	"$$(scripts/conda-install cargo-deny-0.19 cargo-deny=0.19)/cargo-deny" --locked check bans licenses

lint-languages:
	scripts/with-tools scripts/lint-languages

lint-go:
	$(WITH_GO) && gofmt -d tests/languages/go | diff /dev/null - \
		&& GOOS=wasip1 GOARCH=wasm go vet -C tests/languages/go

lint-java:
	bin=$$(scripts/conda-install checkstyle-13 checkstyle=13) && cd host/benches/peers/flink \
		&& "$$bin/java" -jar "$$bin/../libexec/checkstyle/checkstyle.jar" -c checkstyle.xml Invoices.java

lint-scripts:
	shellcheck=$$(command -v shellcheck || echo "$$(scripts/conda-install shellcheck shellcheck)/shellcheck") \
		&& "$$shellcheck" $(SCRIPTS)

# ONLY="GROUP ..." limits it to those groups. The peers are conda-forge's and Debian's.
bench: plugins-all $(BENCH_GUESTS)
	peers=$$(scripts/conda-install peers-1 redis-server=8 jq=1.8 imagemagick=7) \
		&& debian=$$(scripts/debian-install jq jq) && wrk=$$(scripts/debian-install wrk wrk) \
		&& PATH="$$peers:$$wrk:$$PATH" DEBIAN_JQ="$$debian/jq" cargo bench --bench peers -- $(ONLY)

clean:
	cargo clean
