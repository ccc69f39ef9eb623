/** The base of every error that this package throws on purpose. */
export class ContradaError extends Error {
  override name = "ContradaError";
}

/** A filter, an event or an option is wrong. */
export class InputError extends ContradaError {
  override name = "InputError";
}

/** No broker could be reached at first, or the brokers turn the token away. */
export class ConnectError extends ContradaError {
  override name = "ConnectError";
}

/** The broker refused, for want of a permission or for a limit. The connection is still good. */
export class RefusedError extends ContradaError {
  override name = "RefusedError";
}

/** A request was not sent, as no subscription matches it. */
export class NoListenersError extends ContradaError {
  override name = "NoListenersError";
}

/** An event was not taken, as too many are unacknowledged. */
export class BufferFullError extends ContradaError {
  override name = "BufferFullError";
}

/** What was waited for did not happen in time. */
export class TimeoutError extends ContradaError {
  override name = "TimeoutError";
}

/** The client, subscription or view has been closed. */
export class ClosedError extends ContradaError {
  override name = "ClosedError";
}
