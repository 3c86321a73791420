import { readyPredicate } from "millrace-guest";

export const isFull = readyPredicate((build) => build.count("part") >= 3);
