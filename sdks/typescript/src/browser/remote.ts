// Proxies that let a page call a recognizer, user, group or stream in the worker, under the same types.
//
// Comlink carries the calls. This module adds what structured cloning loses: error classes and fields, callbacks inside
// options, cloud clients, and references to other objects in the worker.

import { proxy } from "comlink";
import { CloudClient, type CloudOptions } from "../cloud/client.js";
import * as errors from "../errors.js";
import { type Chunks, scoreChunks, type Stream } from "../stream.js";

/** The methods whose result stays in the worker. */
const FACTORY_METHODS = ["load", "user", "createGroup", "stream"];

type Methods = Record<string, (...values: unknown[]) => Promise<unknown>>;
type CallbackDispatcher = (name: string, values: unknown[]) => unknown;
type SerializedArgument =
  | { value: unknown }
  | { clients: [string, CloudOptions][]; isList: boolean }
  | { options: object; callbackNames: string[]; objectIds: [string, number][] };

/** Calls `method` of one object in the worker. Without `method`, it returns the object's id and method names. */
export type Port = (method?: string, values?: SerializedArgument[], dispatch?: CallbackDispatcher) => Promise<unknown>;

/** In the worker, the exposed objects by id. Each one's port keeps it alive while the page holds its proxy. */
const exposedObjects = new Map<number, WeakRef<object>>();
const exposedRegistry = new FinalizationRegistry<number>((id) => exposedObjects.delete(id));
let nextObjectId = 0;
/** On the page, the id of the object behind each proxy. */
const proxyIds = new WeakMap<object, number>();

/** In the worker, exposes `target` to the page. */
export function exposeObject(target: object): Port {
  const id = nextObjectId++;
  exposedObjects.set(id, new WeakRef(target));
  exposedRegistry.register(target, id);
  return proxy(async (method, values = [], dispatch) => {
    if (!method) return [id, listMethods(target)];
    try {
      const result = await (target as Methods)[method](...values.map((value) => deserializeArgument(value, dispatch)));
      return FACTORY_METHODS.includes(method) ? exposeObject(result as object) : result;
    } catch (error) {
      // Comlink keeps only the name, message and stack of an Error, but clones a plain object whole.
      throw error instanceof errors.VoicekinError ? Object.assign({ message: error.message }, error) : error;
    }
  });
}

/** On the page, returns a plain object with the methods of the object behind `port`. */
export async function createProxy<Target>(port: Port): Promise<Target> {
  const call = async (method: string, ...values: unknown[]): Promise<unknown> => {
    const options = values.find((value) => listCallbacks(value).length) as Methods | undefined;
    const dispatch =
      options &&
      proxy<CallbackDispatcher>(async (name, callbackValues) => {
        await options[name](...callbackValues);
      });
    const result = await port(method, values.map(serializeArgument), dispatch).catch(rethrowWithClass);
    return FACTORY_METHODS.includes(method) ? createProxy(result as Port) : result;
  };
  const [id, names] = (await port()) as [number, string[]];
  // An iterable cannot be cloned, so the page drives a stream in the worker.
  const predictAsync = (chunks: Chunks, options: unknown): unknown =>
    scoreChunks(() => call("stream", options) as Promise<Stream>, chunks);
  const target = Object.fromEntries(
    names.map((name) => [name, name === "predictAsync" ? predictAsync : call.bind(null, name)]),
  );
  proxyIds.set(target, id);
  return target as Target;
}

function listMethods(target: object): string[] {
  if (target === Object.prototype) return [];
  const ownNames = Object.entries(Object.getOwnPropertyDescriptors(target)).flatMap(([name, { value }]) =>
    typeof value === "function" && name !== "constructor" ? [name] : [],
  );
  return [...ownNames, ...listMethods(Object.getPrototypeOf(target) as object)];
}

function listEntries(value: unknown): [string, unknown][] {
  return value && Object.getPrototypeOf(value) === Object.prototype ? Object.entries(value) : [];
}

function listCallbacks(value: unknown): string[] {
  return listEntries(value).flatMap(([name, each]) => (typeof each === "function" ? [name] : []));
}

function serializeArgument(value: unknown): SerializedArgument {
  const list = [value].flat();
  if (list.length && list.every((each) => each instanceof CloudClient)) {
    return { clients: list.map((client) => [client.url, client.options]), isList: Array.isArray(value) };
  }
  const callbackNames = listCallbacks(value);
  const objectIds = listEntries(value).flatMap(([name, each]): [string, number][] => {
    const id = proxyIds.get(each as object);
    return id === undefined ? [] : [[name, id]];
  });
  const placeholders = [...callbackNames, ...objectIds.map(([name]) => name)].map((name) => [name, null] as const);
  if (!placeholders.length) return { value };
  return { options: { ...(value as object), ...Object.fromEntries(placeholders) }, callbackNames, objectIds };
}

function deserializeArgument(argument: SerializedArgument, dispatch?: CallbackDispatcher): unknown {
  if ("value" in argument) return argument.value;
  if ("clients" in argument) {
    const clients = argument.clients.map(([url, options]) => new CloudClient(url, options));
    return argument.isList ? clients : clients[0];
  }
  const callbacks = argument.callbackNames.map(
    (name) => [name, (...values: unknown[]) => dispatch?.(name, values)] as const,
  );
  const objects = argument.objectIds.map(([name, id]) => [name, exposedObjects.get(id)?.deref()] as const);
  return { ...argument.options, ...Object.fromEntries(callbacks), ...Object.fromEntries(objects) };
}

function rethrowWithClass(error: unknown): never {
  const classes = { ...errors, TypeError, RangeError } as Record<string, unknown>;
  const { name, message } = Object(error) as Error;
  const ErrorClass = classes[name] as ErrorConstructor | undefined;
  throw ErrorClass ? Object.assign(new ErrorClass(message), error) : error;
}
