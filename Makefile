# Each target sets up what it needs. GUEST_TOOLCHAIN=wasip2 or conda overrides how the WASM target
# is found; see scripts/guest-cargo. PLUGINS="NAME ..." limits `make plugins` to those guests.

# Guests have a target folder of their own, so that their builds never wait for the host's.
GUESTS := --workspace --exclude millrace --all-features --target-dir target/guests
SCRIPTS := .ci/run $(wildcard scripts/*)

.PHONY: run build plugins test test-guests test-host test-all lint lint-guests lint-scripts bench clean

# Totals the sample invoices.
run: build
	target/release/host run --plugin target/plugins/invoice.wasm --key InvoiceNo --input 'plugins/invoice/in/*.csv'

# target/release/host, and the plugins.
build: plugins
	cargo build --release

# target/plugins/NAME.wasm, and the tests' guests as target/test-plugins/NAME.wasm.
plugins:
	scripts/build-plugins $(PLUGINS)

# Every test that needs only Rust.
test: test-guests test-host

test-guests:
	cargo test $(GUESTS) --profile guest-test

test-host: plugins
	cargo test

# Also the tests marked #[ignore], which need more, and that the SDK builds from its package alone.
test-all: test
	cargo test --tests -- --ignored
	cargo package --package millrace-guest --all-features --allow-dirty --target-dir target/guests

lint: lint-guests lint-scripts
	cargo fmt --all --check
	cargo clippy --all-targets -- -D warnings

# Natively for their tests, and for WASM for their exports.
lint-guests:
	cargo clippy $(GUESTS) --profile guest-test --all-targets -- -D warnings
	scripts/guest-cargo clippy $(GUESTS) --profile guest -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --package millrace-guest --all-features --no-deps \
		--target-dir target/guests --profile guest-test

lint-scripts:
	shellcheck=$$(command -v shellcheck || echo "$$(scripts/conda-install shellcheck shellcheck)/shellcheck") \
		&& "$$shellcheck" $(SCRIPTS)

# ONLY="GROUP ..." limits it to those groups. The peers are conda-forge's.
bench: plugins
	peers=$$(scripts/conda-install peers-1 redis-server=8 jq=1.8 imagemagick=7) \
		&& PATH="$$peers:$$PATH" cargo bench --bench peers -- $(ONLY)

clean:
	cargo clean
