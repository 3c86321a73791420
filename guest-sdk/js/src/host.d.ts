declare module "millrace:plugin/log@1.0.0" {
  export function log(level: string, about: number | undefined, text: string): void;
}

declare module "millrace:plugin/utf8@1.0.0" {
  export function decode(bytes: Uint8Array): string | null;
  export function encode(text: string): Uint8Array;
}

declare module "millrace:plugin/state@1.0.0" {
  export function get(about: number, name: string): Uint8Array | null | undefined;
  export function set(about: number, name: string, value: Uint8Array, ttlMs?: bigint): void;
  function remove(about: number, name: string): void;

  export { remove as delete };
}

declare module "wasi:random/random@0.2.0" {
  export function getRandomU64(): bigint;
}

/** The source file and line of each line of the bundle; empty for the SDK's own. */
declare var millracePlaces: string[];
