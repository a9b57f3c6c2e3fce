import { createInterface } from "node:readline";
import Datastore from "@seald-io/nedb";

// By default it refuses to load a file of under ten lines whose last append is torn.
const options = { filename: "/data/db", corruptAlertThreshold: 1 };
let db = new Datastore(options);
await db.loadDatabaseAsync();
for await (const line of createInterface({ input: process.stdin })) {
  const [verb, _id, value] = line.split(" ");
  if (verb === "get") {
    console.log((await db.findOneAsync({ _id }))?.value ?? "nil");
    continue;
  }
  if (verb === "close" || verb === "open") {
    // It holds no file between two requests.
    if (verb === "open") await (db = new Datastore(options)).loadDatabaseAsync();
    console.log("ok");
    continue;
  }
  if (verb === "put") await db.updateAsync({ _id }, { _id, value }, { upsert: true });
  else await db.removeAsync({ _id });
  if (process.env.SYNC === "1") await db.compactDatafileAsync();
  console.log("ok");
}
