import { attempt, Retry } from "millrace-guest";

export const connect = attempt((number) => {
  if (number < 3) throw new Retry("the service is not up yet");
  return "connected";
});
