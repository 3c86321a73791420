// Runs the commands of tests/languages/state.rs.

import { Failed, Retry, stage } from "millrace-guest";
import { state } from "millrace-guest/state";

stage(function* (message) {
  for (const command of message.text().split(";")) {
    const [verb, name, word] = command.split(" ");
    if (verb === "add") {
      const count = (state.get(name) ?? 0) + 1;
      state.set(name, count);
      yield count;
    } else if (verb === "get") yield state.getBytes(name) ?? "none";
    else if (verb === "set") state.setBytes(name, word);
    else if (verb === "keep") state.set(name, true, { ttlMs: Number(word) });
    else if (verb === "fill") state.setBytes(name, "x".repeat(Number(word)));
    else if (verb === "delete") state.delete(name);
    else if (verb === "fail") throw new Failed("told to fail");
    else if (verb === "retry") throw new Retry("told to retry");
    else throw new Error(command);
  }
});
