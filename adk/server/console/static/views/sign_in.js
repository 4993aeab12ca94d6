import { post } from "../lib/api.js";
import { form, h, labelled, title } from "../lib/dom.js";

export function signInView(session, enter) {
  const token = h("input", { id: "token", type: "password", required: true, autofocus: true });
  const signIn = () => post("sign-in", { token: token.value }).then(enter);
  const fields = labelled("The server's token", token);
  const elsewhere = `In another tab, sign in to the application that this server belongs to. This page
    then goes on where it was.`;
  const way = session.takes_token
    ? form(signIn, fields, h("button.primary", {}, "Sign in"))
    : h("p", {}, elsewhere);
  const notice = session.signed_in ? [h("p", {}, "The console is for staff.")] : [];
  return h("div.panel.sign-in", {}, title("Sign in"), ...notice, way);
}
