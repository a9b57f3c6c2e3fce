// A driver for the benchmark: a log with a checksum on each line.
import { createHash } from "node:crypto";
import fs from "node:fs";
import { createInterface } from "node:readline";

const checksum = (text) => createHash("md5").update(text).digest("hex");
let file, pairs, end;

function open() {
  [file, pairs, end] = [fs.openSync(process.argv[2], "r+"), new Map(), 0];
  for (const line of fs.readFileSync(file, "latin1").split("\n").slice(0, -1)) {
    const [sum, key, value] = line.split(" ");
    if (sum !== checksum(`${key} ${value}`)) break;
    pairs.set(key, value);
    end += line.length + 1;
  }
  fs.ftruncateSync(file, end);
}

open();
createInterface({ input: process.stdin }).on("line", (line) => {
  const [verb, key, value] = line.split(" ");
  if (verb === "put") {
    end += fs.writeSync(file, `${checksum(`${key} ${value}`)} ${key} ${value}\n`, end);
    fs.fsyncSync(file);
    pairs.set(key, value);
  }
  if (verb === "close") fs.closeSync(file);
  if (verb === "open") open();
  console.log(verb === "get" ? (pairs.get(key) ?? "nil") : "ok");
});
