export type Value = Uint8Array | string | number | boolean | object;
export type Properties = Record<string, string>;
/**
 * Bytes and text are sent as they are, and anything else as JSON.
 * @typedef {Uint8Array | string | number | boolean | object} Value
 */
/** @typedef {Record<string, string>} Properties */
/** An error whose text is meant for the person who runs the host. Any other shows its trace. */
export declare class PluginError extends Error {
    afterMs: number | undefined;
    /**
     * @param {string} text
     * @param {{ afterMs?: number }} [options] The least time to wait before the next try.
     */
    constructor(text: string, options?: {
        afterMs?: number;
    });
}
/** No try will work. The message is scrapped; in a builder, the build with all its parts. */
export declare class Failed extends PluginError {
}
/** Another try may work, as the node's `retry` policy allows. */
export declare class Retry extends PluginError {
}
/** The destination is at fault. The node pauses and probes, and uses up no attempts. */
export declare class Unavailable extends PluginError {
}
/** A builder scraps this part and keeps the build. Elsewhere, the same as `Failed`. */
export declare class Refuse extends PluginError {
}
/** A message from the host. A key or label that it lacks is empty. */
export declare class Message {
    /** @readonly */
    readonly bytes: Uint8Array<ArrayBufferLike>;
    /** @readonly */
    readonly key: string;
    /** @readonly */
    readonly label: string;
    /** @readonly */
    readonly properties: Properties;
    /**
     * When it entered the host, in milliseconds since the Unix epoch.
     * @readonly
     */
    readonly time: number;
    /**
     * 32 hexadecimal digits, which stay the same through retries and restarts.
     * @readonly
     */
    readonly id: string;
    /**
     * @param {Value} value
     * @param {{ key?: string, label?: string, properties?: Properties, time?: number, id?: string }} [about]
     */
    constructor(value: Value, about?: {
        key?: string;
        label?: string;
        properties?: Properties;
        time?: number;
        id?: string;
    });
    text(): string;
    json(): any;
}
/** A value to emit, with what it does not inherit from the message in hand. */
export declare class Output {
    value: Value;
    changes: {
        key?: string;
        label?: string;
        properties?: Properties;
        to?: string;
    };
    /**
     * @param {Value} value
     * @param {{ key?: string, label?: string, properties?: Properties, to?: string }} [changes]
     *   `to` is one of the node's named outputs.
     */
    constructor(value: Value, changes?: {
        key?: string;
        label?: string;
        properties?: Properties;
        to?: string;
    });
}
export type Settings = {
    /**
     * The plugin's `config` table.
     */
    config: any;
    node: string;
    plugin: string;
    /**
     * The value of each retry that the node lists in `needs`.
     */
    needs: Properties;
    /**
     * Set it to ask for at most this many messages a call. A plugin that is
     * granted I/O otherwise gets one; with more, it must bear a repeat of any message.
     */
    batch?: number;
};
export type BuildState = {
    key: string;
    /**
     * How many parts were accepted under a label.
     */
    count: (label: string) => number;
    properties: Properties;
    created: number;
    /**
     * The time of the latest event, which stands for the present.
     */
    updated: number;
    deadline?: number;
    /**
     * The product so far. The host makes it on request, and then
     * asks the predicate again.
     */
    product: () => Message;
};
export type Scrap = {
    id: string;
    node: string;
    key: string;
    reason: string;
    error: string;
    /**
     * In RFC 3339 form.
     */
    time: string;
    /**
     * The labels that a build still lacked.
     */
    missing: string[];
    /**
     * For a retry, the failures so far.
     */
    attempts: number;
    messages: {
        id: string;
        key?: string;
        label?: string;
        value?: any;
        value_base64?: string;
        properties?: Properties;
        place?: string;
    }[];
};
export type Task = {
    value: Value;
    /**
     * Where to go on from after this task.
     */
    cursor: string;
    key?: string;
    label?: string;
    properties?: Properties;
};
export type Decision = "expire" | "finish" | number;
/**
 * What the host tells an instance as it starts.
 * @typedef {object} Settings
 * @property {any} config The plugin's `config` table.
 * @property {string} node
 * @property {string} plugin
 * @property {Properties} needs The value of each retry that the node lists in `needs`.
 * @property {number} [batch] Set it to ask for at most this many messages a call. A plugin that is
 *   granted I/O otherwise gets one; with more, it must bear a repeat of any message.
 */
/**
 * What a ready predicate sees of a build. Times are milliseconds since the Unix epoch.
 * @typedef {object} BuildState
 * @property {string} key
 * @property {(label: string) => number} count How many parts were accepted under a label.
 * @property {Properties} properties
 * @property {number} created
 * @property {number} updated The time of the latest event, which stands for the present.
 * @property {number} [deadline]
 * @property {() => Message} product The product so far. The host makes it on request, and then
 *   asks the predicate again.
 */
/**
 * What could not go on, and why. Also a retry's failed attempt.
 * @typedef {object} Scrap
 * @property {string} id
 * @property {string} node
 * @property {string} key
 * @property {string} reason
 * @property {string} error
 * @property {string} time In RFC 3339 form.
 * @property {string[]} missing The labels that a build still lacked.
 * @property {number} attempts For a retry, the failures so far.
 * @property {{ id: string, key?: string, label?: string, value?: any, value_base64?: string, properties?: Properties, place?: string }[]} messages
 */
/**
 * A piece of work from a source. A looper knows it by its key and cursor, and takes it once.
 * @typedef {object} Task
 * @property {Value} value
 * @property {string} cursor Where to go on from after this task.
 * @property {string} [key]
 * @property {string} [label]
 * @property {Properties} [properties]
 */
/**
 * Do as the conveyor's `on_timeout` says, emit the product, or stay open until this time.
 * @typedef {"expire" | "finish" | number} Decision
 */
/**
 * Assembles the parts of one key into a product. There is an object for each open build.
 *
 * The host rebuilds a build by giving it the same events again, so it must depend on nothing but
 * those and the config. A message's `time` is its clock. No method may be `async`.
 *
 * A subclass has a hook if it defines its methods:
 * - `onTimeout(now: number): Decision` runs when the build's time is up;
 * - `save(): Value` and `load(state: Uint8Array)` shorten the replay of a large build.
 */
export declare class Builder {
    key: string;
    config: any;
    /** Set it to say that the build is ready. */
    ready: boolean;
    /**
     * Set it to give the build a deadline that overrides all others.
     * @type {number | undefined}
     */
    deadline: number | undefined;
    /**
     * @param {string} key
     * @param {any} [config]
     */
    constructor(key: string, config?: any);
    /**
     * Makes the `config` that all builds share. An error keeps the node from running.
     * @param {Settings} settings
     */
    static configure(settings: Settings): any;
    /**
     * Takes a part. `Refuse` scraps only the part, and any other error the build.
     * @param {Message} _part
     * @returns {void}
     */
    accept(_part: Message): void;
    /**
     * Makes the product from what has come so far. It is also called to peek at an open build.
     * @returns {Value}
     */
    build(): Value;
    /**
     * Takes a part that the conveyor gives every new build.
     * @param {Message} part
     */
    acceptStatic(part: Message): void;
    /**
     * Is told that the build was created without a part.
     * @param {Message} _event
     */
    create(_event: Message): void;
    /**
     * Is told that the event's properties were added to the build.
     * @param {Message} _event
     */
    addProperties(_event: Message): void;
}
export type Role<Method extends string, Call> = Call | (new (settings: Settings) => Record<Method, Call>);
export type Awaitable<T> = T | Promise<T>;
/**
 * A function, or a class with it as a method. The constructor is given the settings, and an error
 * there keeps the node from running. The host may drop an instance between calls, so its state is
 * only a cache.
 * @template {string} Method
 * @template Call
 * @typedef {Call | (new (settings: Settings) => Record<Method, Call>)} Role
 */
/**
 * @template T
 * @typedef {T | Promise<T>} Awaitable
 */
/**
 * `process` returns a value, an `Output` or nothing, or is a generator of any number. A class that
 * holds state may define `finish()`, which does the same at the end of input.
 * @template {Role<"process", (message: Message) => unknown>} T
 * @param {T} plugin
 */
export declare const stage: <T extends Role<"process", (message: Message) => unknown>>(plugin: T) => T;
/**
 * @template {typeof Builder} T
 * @param {T} plugin
 */
export declare const builder: <T extends typeof Builder>(plugin: T) => T;
/**
 * `isReady` is asked after each part. An error scraps the build.
 * @template {Role<"isReady", (build: BuildState) => boolean>} T
 * @param {T} plugin
 */
export declare const readyPredicate: <T extends Role<"isReady", (build: BuildState) => boolean>>(plugin: T) => T;
/**
 * `matches` chooses the builds that a command applies to.
 * @template {Role<"matches", (key: string) => boolean>} T
 * @param {T} plugin
 */
export declare const keyFilter: <T extends Role<"matches", (key: string) => boolean>>(plugin: T) => T;
/**
 * `consume` takes a conveyor's product.
 * @template {Role<"consume", (product: Message) => unknown>} T
 * @param {T} plugin
 */
export declare const resultConsumer: <T extends Role<"consume", (product: Message) => unknown>>(plugin: T) => T;
/**
 * `consumeScrap` is told of scrap. As a retry's error callback, it may return `"cancel"`.
 * @template {Role<"consumeScrap", (scrap: Scrap) => unknown>} T
 * @param {T} plugin
 */
export declare const scrapConsumer: <T extends Role<"consumeScrap", (scrap: Scrap) => unknown>>(plugin: T) => T;
/**
 * `fetch` gives the tasks after `cursor`, which is undefined at the very start. Only the first
 * `limit` are taken. A pipeline's input ends when it gives none.
 * @template {Role<"fetch", (cursor: string | undefined, limit: number) => Awaitable<Iterable<Task>> | AsyncIterable<Task>>} T
 * @param {T} plugin
 */
export declare const taskSource: <T extends Role<"fetch", (cursor: string | undefined, limit: number) => Awaitable<Iterable<Task>> | AsyncIterable<Task>>>(plugin: T) => T;
/**
 * `attempt` is tried, counting from 1, until it returns or throws `Failed`.
 * @template {Role<"attempt", (number: number) => Awaitable<string>>} T
 * @param {T} plugin
 */
export declare const attempt: <T extends Role<"attempt", (number: number) => Awaitable<string>>>(plugin: T) => T;
/** Call it at the top level to build in `fetch`. The plugin then needs `allow.http` to load. */
export declare function enableFetch(): void;
