import { X } from "lucide-preact";
import type { ComponentChildren, JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { runAction } from "../state.js";

interface DialogProps {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
}

/** A modal bottom sheet. A tap on its backdrop closes it. */
export function Dialog({ title, onClose, children }: DialogProps): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog
      ref={dialog}
      aria-label={title}
      onClose={onClose}
      onClick={({ target }) => target === dialog.current && onClose()}
    >
      <div>
        <header>
          <h2>{title}</h2>
          <button class="icon" aria-label="Close" onClick={onClose}>
            <X />
          </button>
        </header>
        {children}
      </div>
    </dialog>
  );
}

/** Asks for confirmation before an irreversible `action`. */
export function ConfirmDialog(props: DialogProps & { confirmLabel: string; action: () => Promise<void> }): JSX.Element {
  const onConfirm = (): void => {
    props.onClose();
    void runAction(props.action);
  };
  return (
    <Dialog title={props.title} onClose={props.onClose}>
      <p class="muted">{props.children}</p>
      <div class="buttons">
        <button onClick={props.onClose}>Cancel</button>
        <button class="danger" onClick={onConfirm}>
          {props.confirmLabel}
        </button>
      </div>
    </Dialog>
  );
}
