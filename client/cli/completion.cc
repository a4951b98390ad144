#include "client/cli/completion.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"

namespace gpuferry::cli {
namespace {

// What may stand in some place of a command line.
struct Value {
  std::string choices;  // separated by spaces
  bool files = false;
};

struct Flag {
  std::vector<std::string> names;  // with their dashes
  std::string help;
  bool takes_value = false;
  Value value;
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Flag> flags;
  Value operand;
};

// CLI11 shows the members of a set only in the type's name, as in "TEXT:{npy,raw}".
std::string ChoicesOf(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t open = type.find('{');
  if (open == std::string::npos) return "";
  return absl::StrReplaceAll(type.substr(open + 1, type.find('}') - open - 1), {{",", " "}});
}

Command Describe(const CLI::App& app) {
  Command command{app.get_name(), app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    // Newer versions of CLI11 also list the parent's flags, which the scripts handle apart.
    if (app.get_parent() != nullptr &&
        app.get_parent()->get_option_no_throw(option->get_name()) != nullptr) {
      continue;
    }
    const Value value{ChoicesOf(*option), absl::StrContains(option->get_type_name(), "FILE")};
    if (option->get_positional()) {
      command.operand.choices += value.choices;
      command.operand.files |= value.files || absl::StrContains(option->get_description(), "file");
      continue;
    }
    Flag flag{{}, option->get_description(), option->get_items_expected_max() > 0, value};
    for (const std::string& name : option->get_snames()) flag.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) flag.names.push_back("--" + name);
    command.flags.push_back(flag);
  }
  return command;
}

// As one word, for any of the shells.
std::string Quoted(const std::string& text) {
  return "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}, {"\\", R"('\\')"}}) + "'";
}

// absl::Substitute fills in $0, $1 and so on, and turns $$ into $.
constexpr char kBash[] = R"(# shellcheck shell=bash
_gpuferry() {
  local word=$$2 previous=$$3 command='' flags='$0' choices='' i
  # Bash splits --flag=value into three words.
  [[ $$previous == = ]] && previous=$${COMP_WORDS[COMP_CWORD - 2]}
  for ((i = COMP_CWORD - 1; i > 0; i--)); do
    [[ ' $1 ' == *" $${COMP_WORDS[i]} "* ]] && command=$${COMP_WORDS[i]}
  done
  case $$command in
$2  esac
  case $$command,$$previous,$$word in
$3    *,*,-*) choices=$$flags ;;
    ,*) choices='$1' ;;
$4  esac
  mapfile -t COMPREPLY < <(compgen -W "$$choices" -- "$$word")
}
complete -F _gpuferry gpuferry
)";

std::string Bash(const Command& program, const std::vector<Command>& commands) {
  std::string values;
  const auto branch = [](const std::string& pattern, const Value& value) {
    return absl::StrCat("    ", pattern, ") ",
                        value.files ? "compopt -o default" : "choices=" + Quoted(value.choices),
                        " ;;\n");
  };
  // Returns the flags' names.
  const auto add_flags = [&](const std::string& scope, const std::vector<Flag>& flags) {
    std::string names;
    for (const Flag& flag : flags) {
      for (const std::string& name : flag.names) {
        absl::StrAppend(&names, name, " ");
        if (flag.takes_value) values += branch(absl::StrCat(scope, ",", name, ",*"), flag.value);
      }
    }
    return names;
  };
  const std::string shared = add_flags("*", program.flags);
  std::vector<std::string> names;
  std::string flags;
  std::string operands;
  for (const Command& command : commands) {
    names.push_back(command.name);
    absl::StrAppend(&flags, "    ", command.name, ") flags+='",
                    add_flags(command.name, command.flags), "' ;;\n");
    operands += branch(command.name + ",*", command.operand);
  }
  return absl::Substitute(kBash, shared, absl::StrJoin(names, " "), flags, values, operands);
}

constexpr char kZsh[] = R"(#compdef gpuferry
_gpuferry_files() {
  compset -P 1 '*='
  _files
}
_gpuferry() {
  local context state state_descr line
  local -A opt_args
  local -a shared=($0)
  local -a commands=($1)
  _arguments $$shared '1: :{_describe command commands}' '*:: :->operands' && return
  [[ $$state == operands ]] && case $$words[1] in
$2  esac
}
# The file is either loaded from fpath or sourced.
if [[ $$funcstack[1] == _gpuferry ]]; then _gpuferry; else compdef _gpuferry gpuferry; fi
)";

std::string Zsh(const Command& program, const std::vector<Command>& commands) {
  const auto action = [](const Value& value) {
    return ":value:" + (value.files ? "_gpuferry_files" : "(" + value.choices + ")");
  };
  const auto specs = [&](const std::vector<Flag>& flags) {
    std::string text;
    for (const Flag& flag : flags) {
      const std::string help = absl::StrReplaceAll(flag.help, {{"[", "\\["}, {"]", "\\]"}});
      for (const std::string& name : flag.names) {
        const char* joint = !flag.takes_value ? "" : name.starts_with("--") ? "=" : "+";
        const std::string value = flag.takes_value ? action(flag.value) : "";
        text += Quoted(absl::StrCat("*", name, joint, "[", help, "]", value)) + " ";
      }
    }
    return text;
  };
  std::string names;
  std::string branches;
  for (const Command& command : commands) {
    absl::StrAppend(&names, Quoted(command.name + ":" + command.help), " ");
    absl::StrAppend(&branches, "    ", command.name, ") _arguments $shared ", specs(command.flags),
                    Quoted("*" + action(command.operand)), " ;;\n");
  }
  return absl::Substitute(kZsh, specs(program.flags), names, branches);
}

std::string Fish(const Command& program, const std::vector<Command>& commands) {
  std::string script = "complete -c gpuferry -f\n";
  const auto add = [&](const auto&... parts) {
    absl::StrAppend(&script, "complete -c gpuferry", parts..., "\n");
  };
  const auto offer = [](const Value& value) {
    return value.files ? " -F" : " -f -a " + Quoted(value.choices);
  };
  const auto add_flags = [&](const std::string& condition, const std::vector<Flag>& flags) {
    for (const Flag& flag : flags) {
      std::string names;
      for (const std::string& name : flag.names) {
        names += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      }
      add(condition, names, flag.takes_value ? " -r" + offer(flag.value) : "", " -d ",
          Quoted(flag.help));
    }
  };
  add_flags("", program.flags);
  std::string names;
  for (const Command& command : commands) absl::StrAppend(&names, " ", command.name);
  for (const Command& command : commands) {
    add(" -n 'not __fish_seen_subcommand_from", names, "' -a ", command.name, " -d ",
        Quoted(command.help));
    const std::string chosen = " -n '__fish_seen_subcommand_from " + command.name + "'";
    add_flags(chosen, command.flags);
    add(chosen, offer(command.operand));
  }
  return script;
}

}  // namespace

std::string CompletionScript(const CLI::App& app, const std::string& shell) {
  std::vector<Command> commands;
  for (const CLI::App* command : app.get_subcommands(/*filter=*/{})) {
    commands.push_back(Describe(*command));
  }
  const auto write = shell == "zsh" ? Zsh : shell == "fish" ? Fish : Bash;
  return write(Describe(app), commands);
}

}  // namespace gpuferry::cli
