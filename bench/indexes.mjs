// @ts-check
// Does one job of indexes.py with LanceDB: node indexes.mjs MODULES build|search NAME.lance INDEX [QUERIES DIMS]
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";

const [modules, job, uri, declared, queries, dims] = process.argv.slice(2);
const { Connection, Index } = createRequire(import.meta.url)(join(modules, "node_modules/@lancedb/lancedb/dist/native.js"));
const table = await (await Connection.new(dirname(uri), {})).openTable(basename(uri, ".lance"), []);
const { column, type, metric = "l2", partitions, sub_vectors } = JSON.parse(declared);

/** @param {Float32Array} vector @param {boolean} isExact @returns {Promise<string[]>} the ten nearest rows' tags */
async function nearest(vector, isExact) {
  const query = table.query().nearestTo(vector);
  query.column(column);
  query.distanceType(metric);
  query.limit(10);
  query.nprobes(20);
  // Text can be found in the reply without an Arrow library.
  query.select([["tag", "concat('<row ', id, '>')"]]);
  if (isExact) query.bypassVectorIndex();
  const tags = [];
  for (let batches = await query.execute(), ipc; (ipc = await batches.next()); ) tags.push(...(ipc.toString("latin1").match(/<row \d+>/g) ?? []));
  return tags;
}

if (job === "build") {
  const index = type === "btree" ? Index.btree() : type === "ivf_pq" ? Index.ivfPq(metric, partitions, sub_vectors) : Index.ivfFlat(metric, partitions);
  await table.createIndex(index, column);
} else {
  const values = new Float32Array(new Uint8Array(readFileSync(queries)).buffer);
  const vectors = Array.from({ length: values.length / Number(dims) }, (_, i) => values.slice(i * Number(dims), (i + 1) * Number(dims)));
  let found = 0;
  for (const vector of vectors) {
    const exact = await nearest(vector, true);
    found += (await nearest(vector, false)).filter((tag) => exact.includes(tag)).length;
  }
  const before = process.cpuUsage();
  for (const vector of [...vectors, ...vectors, ...vectors]) await nearest(vector, false);
  const { user, system } = process.cpuUsage(before);
  console.log(JSON.stringify({ recall: found / vectors.length / 10, milliseconds: (user + system) / 3000 / vectors.length }));
}
