SDK := .millrace/sdk

.PHONY: test tools

# Runs natively, with no host.
test:
	$(CC) -Wall -g -I $(SDK)/include plugin_test.c $(SDK)/src/*.c -o .millrace/test
	.millrace/test

# A C compiler for WASI, and what makes a component of its output.
tools:
	python3 -m venv .venv && .venv/bin/pip install ziglang==0.15.2
	npm install --prefix . -D -E @bytecodealliance/jco@1.42.0
