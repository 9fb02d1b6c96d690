"""Finds the error codes, their exit codes and the names of findings in envbuild's source, without running it."""

import ast
from collections import defaultdict

from envbuild.foundation.system.locker import MANAGERS
from tests.rig.project import ROOT

# Codes that are values of the product's own data, by the end of the expression that gives them.
CODES_FROM_DATA = {
    "manager.name": set(MANAGERS),
    # A copy of another error, whose code is counted where that error is made.
    ".code": set(),
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class UnreadableError(Exception):
    pass


def read_package():
    """Each module's syntax tree, by its path."""
    paths = sorted((ROOT / "envbuild").rglob("*.py"))
    return {str(path.relative_to(ROOT)): ast.parse(path.read_text(encoding="utf-8")) for path in paths}


def finding_names(sources):
    source = _Source(sources)
    names = set()
    for call in source.calls["Finding"]:
        names |= source.strings(_argument(call, 0, "name"))
    return names


class ErrorCodes:
    def __init__(self, sources):
        self._source = _Source(sources)
        self._classes = self._error_classes()
        self.exit_codes = defaultdict(set)
        # The places where an error is made in a way that this class cannot follow.
        self.unreadable = []
        for node in self._source.nodes:
            try:
                if isinstance(node, ast.Call):
                    self._read_call(node)
                self._refuse_hidden_class(node)
            except UnreadableError:
                self.unreadable.append(self._source.describe(node))

    def _error_classes(self):
        definitions = [node for node in self._source.nodes if isinstance(node, ast.ClassDef)]
        classes = {node.name: node for node in definitions if node.name == "EnvbuildError"}
        count = 0
        while count != len(classes):
            count = len(classes)
            for node in definitions:
                if any(_name(base) in classes for base in node.bases):
                    classes[node.name] = node
        return classes

    def _ancestors(self, name):
        """The class itself, and then its bases up to EnvbuildError."""
        definition = self._classes[name]
        yield definition
        for base in definition.bases:
            if _name(base) in self._classes:
                yield from self._ancestors(_name(base))

    def _exit_code(self, name):
        for definition in self._ancestors(name):
            for value in _assigned(definition.body, "exit_code"):
                if isinstance(value, ast.Name):
                    (constant,) = self._source.assigned(value)
                    return constant.value
                return value.value
        raise UnreadableError

    def _takes_a_code(self, name):
        """False for a class whose constructor supplies the code itself."""
        for definition in self._ancestors(name):
            for method in definition.body:
                if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                    return _parameters(method)[:1] == ["code"]
        return True

    def _read_call(self, call):
        if ast.unparse(call.func) == "super().__init__":
            owner = self._source.enclosing(call, ast.ClassDef).name
            if owner in self._classes and not self._takes_a_code(owner):
                self._add(owner, _argument(call, 0, "code"))
            return
        for callee, set_with_it in self._callees(call):
            if _name(callee) in self._classes and self._takes_a_code(_name(callee)):
                code = _argument(call, 0, "code")
                self._add(_name(callee), set_with_it.get(ast.unparse(code), code))

    def _callees(self, call):
        """What may be called. After `kind, code = Refused, "a"`, each class comes with its own code."""
        yield call.func, {}
        if isinstance(call.func, ast.Name):
            for binding in self._source.bindings_of(call.func):
                yield binding[call.func.id], binding

    def _add(self, class_name, code):
        for text in self._source.strings(code):
            self.exit_codes[text].add(self._exit_code(class_name))

    def _refuse_hidden_class(self, node):
        """An error class that is passed to a function, or kept in a dict, could be called with any code."""
        values = []
        if isinstance(node, ast.Dict):
            values = node.values
        elif isinstance(node, ast.Return):
            values = [node.value]
        elif isinstance(node, ast.Call) and _name(node.func) not in ("isinstance", "issubclass", "suppress"):
            values = [*node.args, *(keyword.value for keyword in node.keywords)]
        if any(_name(value) in self._classes for value in values):
            raise UnreadableError


class _Source:
    """The syntax trees of a package, in which a name can be followed to its values."""

    def __init__(self, sources):
        self._paths = {tree: path for path, tree in sources.items()}
        self.nodes = [node for tree in sources.values() for node in ast.walk(tree)]
        self._parents = {}
        self.calls = defaultdict(list)
        # By function or module: for each assignment in it, the names that it sets and their values.
        self._bindings = defaultdict(list)
        for node in self.nodes:
            self._parents |= dict.fromkeys(ast.iter_child_nodes(node), node)
            if isinstance(node, ast.Call):
                self.calls[_name(node.func)].append(node)
            self._note_assignment(node)

    def _note_assignment(self, node):
        if bindings := _bindings(node):
            self._bindings[self.enclosing(node, (*_FUNCTIONS, ast.Module))] += bindings

    def enclosing(self, node, kinds):
        while node and not isinstance(node, kinds):
            node = self._parents.get(node)
        return node

    def describe(self, node):
        return f"{self._paths[self.enclosing(node, ast.Module)]}:{node.lineno}: {ast.unparse(node)[:80]}"

    def bindings_of(self, name):
        """The assignments to a name in its function, or else in its module."""
        for kinds in (_FUNCTIONS, ast.Module):
            scope = self.enclosing(name, kinds)
            if found := [binding for binding in self._bindings[scope] if name.id in binding]:
                return found
        return []

    def assigned(self, name):
        return [binding[name.id] for binding in self.bindings_of(name)]

    def _passed(self, name):
        """What the callers of a function pass for one of its parameters."""
        function = self.enclosing(name, _FUNCTIONS)
        if not function or name.id not in _parameters(function):
            return []
        calls = self.calls[function.name]
        if function.name.startswith("_"):
            module = self.enclosing(function, ast.Module)
            calls = [call for call in calls if self.enclosing(call, ast.Module) is module]
        position = _parameters(function).index(name.id)
        return [_argument(call, position, name.id) for call in calls]

    def strings(self, expression):
        """Every text that the expression can have as its value."""
        if isinstance(expression, ast.Constant) and isinstance(expression.value, str):
            return {expression.value}
        for ending, codes in CODES_FROM_DATA.items():
            if ast.unparse(expression).endswith(ending):
                return codes
        values = []
        if isinstance(expression, ast.IfExp):
            values = [expression.body, expression.orelse]
        elif isinstance(expression, ast.Name):
            values = [*self.assigned(expression), *self._passed(expression)]
        if not values:
            raise UnreadableError(self.describe(expression))
        return set().union(*map(self.strings, values))


def _name(node):
    """`Refused`, for both `Refused` and `errors.Refused`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def _parameters(function):
    arguments = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    return [argument.arg for argument in arguments if argument.arg not in ("self", "cls")]


def _argument(call, position, name):
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    if position >= len(call.args):
        raise UnreadableError
    return call.args[position]


def _assigned(statements, name):
    return [binding[name] for statement in statements for binding in _bindings(statement) if name in binding]


def _bindings(statement):
    """For an assignment, a dict of names to values for each branch of its right side."""
    if isinstance(statement, ast.Assign):
        return _bind(statement.targets[0], statement.value)
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return _bind(statement.target, statement.value)
    return []


def _bind(target, value):
    if isinstance(value, ast.IfExp):
        return [*_bind(target, value.body), *_bind(target, value.orelse)]
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return [dict(zip(map(ast.unparse, target.elts), value.elts, strict=False))]
    return [{ast.unparse(target): value}]
