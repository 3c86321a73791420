// Every role and hook, as tests/languages/conformance.rs expects them.

import * as mr from "millrace-guest";

function explode(list = []) {
  return list[0].missing;
}

class Configured {
  constructor(settings) {
    if (!settings.config.greeting) throw new mr.Failed("`greeting` is missing");
    this.greeting = settings.config.greeting;
    this.settings = settings;
  }
}

export class Stage extends Configured {
  held = 0;

  process(message) {
    switch (String.fromCharCode(...message.bytes.subarray(0, 20))) {
      case "drop":
        return;
      case "twice":
        return ["1", "2"].values();
      case "route":
        return new mr.Output("routed", {
          key: "",
          label: "new",
          properties: { q: "é" },
          to: "other",
        });
      case "describe":
        return [message.key, message.label, message.id, message.time, message.properties.p].join(
          "|",
        );
      case "settings":
        return `${this.greeting}|${this.settings.node}|${this.settings.needs.login}`;
      case "json":
        return { key: message.key };
      case "fail":
        return this.failLate();
      case "retry":
        throw new mr.Retry("told to retry", { afterMs: 250 });
      case "unavailable":
        throw new mr.Unavailable("told to wait");
      case "bug":
        return explode();
      case "log":
        console.warn("noted");
        console.log("printed");
        return;
      case "values":
        return [{ due: new Date(0) }, "\ud800", String(Math.random())].values();
      case "hold":
        this.held += 1;
        return;
      default:
        return message.bytes;
    }
  }

  *failLate() {
    yield "lost";
    throw new mr.Failed("told to fail");
  }

  *finish() {
    for (let number = this.held; number > 0; number--) yield `held ${number}`;
  }
}

class Join extends mr.Builder {
  text = "";

  static configure(settings) {
    settings.batch = 100;
    return new Configured(settings).greeting;
  }

  accept(part) {
    const text = part.text();
    if (text === "refuse") throw new mr.Refuse("told to refuse");
    if (text === "fail") throw new mr.Failed("told to fail");
    if (text === "bug") explode();
    else if (text === "ready") this.ready = true;
    else if (text === "deadline") this.deadline = part.time + 5;
    else this.text += text;
  }

  acceptStatic(part) {
    this.text += `[${part.text()}]`;
  }

  create() {
    this.text += "[created]";
  }

  addProperties(event) {
    this.text += `[${event.properties.p}]`;
  }

  build() {
    if (this.text === "spoil") throw new mr.Failed("told to spoil");
    return `${this.config} ${this.key}=${this.text}`;
  }

  onTimeout(now) {
    if (this.text === "spoil") throw new mr.Failed("told to spoil");
    return { finish: "finish", extend: now + 10 }[this.text] ?? "expire";
  }

  save() {
    return this.text;
  }

  load(state) {
    this.text = new mr.Message(state).text();
  }
}

mr.stage(Stage);
mr.builder(Join);

mr.readyPredicate((build) => {
  if (build.properties.p === "fail") throw new mr.Failed(`told to fail ${build.key}`);
  if (build.count("a") === 1) return build.product().text() === "yes";
  return (
    build.count("a") === 2 && [build.created, build.updated, build.deadline].join() === "1,2,3"
  );
});

mr.keyFilter((key) => {
  if (key === "bad") throw new mr.Failed("told to fail");
  return key.startsWith("é");
});

export class Results {
  consume(product) {
    if (product.text() !== "ok") throw new mr.Retry(`${product.key}=${product.text()}`);
  }
}

export class Scraps {
  consumeScrap({ attempts, node, key, reason, error }) {
    if (!attempts) throw new mr.Failed([node, key, reason, error].join("|"));
    return attempts >= 2 ? "cancel" : undefined;
  }
}

export class Source {
  *fetch(cursor) {
    if (cursor === "down") throw new mr.Unavailable("told to wait");
    for (let n = Number(cursor ?? 0) + 1; n <= 5; n++) {
      const properties = { p: "v" };
      yield { value: `task ${n}`, cursor: `${n}`, key: `k${n}`, label: "job", properties };
    }
  }
}

export class Attempt extends Configured {
  attempt(number) {
    if (number === 1) throw new Error("not yet");
    if (number === 2) throw new mr.Failed("never");
    return this.greeting;
  }
}

mr.resultConsumer(Results);
mr.scrapConsumer(Scraps);
mr.taskSource(Source);
mr.attempt(Attempt);
