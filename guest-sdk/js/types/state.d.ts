/**
 * A stage's durable state, which is committed with the outputs of the message in hand. A message
 * that fails changes nothing. A stage whose plugin imports it must say `state = "key"` or `"stage"`.
 */
export declare const state: {
    /**
     * The value as JSON, or undefined.
     * @param {string} name
     * @returns {any}
     */
    get(name: string): any;
    /**
     * Keeps the value as JSON: for ever, or for `ttlMs`.
     * @param {string} name
     * @param {unknown} value
     * @param {{ ttlMs?: number }} [options]
     */
    set(name: string, value: unknown, options?: {
        ttlMs?: number;
    }): void;
    /** @param {string} name */
    delete(name: string): void;
    /**
     * @param {string} name
     * @returns {Uint8Array | undefined}
     */
    getBytes(name: string): Uint8Array | undefined;
    /**
     * @param {string} name
     * @param {Uint8Array | string} bytes
     * @param {{ ttlMs?: number }} [options]
     */
    setBytes(name: string, bytes: Uint8Array | string, { ttlMs }?: {
        ttlMs?: number;
    }): void;
    /** The state where there is no host, as in a test. Nothing in it expires or is undone. */
    fake: {
        /** Whose state is in use. */
        key: string;
        clear: () => void;
    };
};
