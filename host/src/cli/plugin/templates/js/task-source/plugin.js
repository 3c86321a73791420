import { taskSource } from "millrace-guest";

export const tables = taskSource(function* (cursor) {
  for (let table = Number(cursor ?? 0) + 1; table <= 3; table++) {
    yield { value: `lay table ${table}`, cursor: String(table) };
  }
});
