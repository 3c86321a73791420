declare module "millrace:plugin/log@1.0.0" {
  export function log(level: string, about: number | undefined, text: string): void;
}

/** The source file and line of each line of the bundle; empty for the SDK's own. */
declare var millracePlaces: string[];
