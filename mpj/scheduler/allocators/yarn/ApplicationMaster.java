import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * An unmanaged application master: it runs beside mpjrun, and carries out the commands on its standard input.
 * It prints what YARN answers, and decides nothing. master.py describes the lines. This is Java 8, as Hadoop 3.3 is.
 */
public final class ApplicationMaster {
  private static final long FINISH_MILLIS = 15_000;
  private static final long HURRY_NANOS = TimeUnit.SECONDS.toNanos(5);

  private static final YarnConfiguration conf = new YarnConfiguration();
  private static final YarnClient yarn = YarnClient.createYarnClient();
  private static final AMRMClient<ContainerRequest> scheduler = AMRMClient.createAMRMClient();
  private static final NMClient nodes = NMClient.createNMClient();
  private static final Map<Long, ContainerRequest> requests = new ConcurrentHashMap<>();
  private static final Map<String, Container> containers = new ConcurrentHashMap<>();
  private static final ExecutorService workers = Executors.newFixedThreadPool(16);
  private static final Semaphore commanded = new Semaphore(0);
  private static volatile ApplicationId id;
  private static volatile boolean registered;

  public static void main(String[] args) throws Exception {
    conf.setBoolean(YarnConfiguration.TIMELINE_SERVICE_ENABLED, false);
    conf.setLong(YarnConfiguration.YARN_CLIENT_APPLICATION_CLIENT_PROTOCOL_POLL_INTERVAL_MS, 20);
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
    Runtime.getRuntime().addShutdownHook(new Thread(() -> finish("KILLED", "its master was sent a signal")));
    say("starting", conf.get(YarnConfiguration.RM_ADDRESS));
    yarn.init(conf);
    yarn.start();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII));
    for (String line; (line = input.readLine()) != null; commanded.release()) {
      String[] command = line.split(" ", -1);
      for (int i = 0; i < command.length; i++) {
        command[i] = URLDecoder.decode(command[i], "UTF-8");
      }
      obey(command);
    }
    finish("KILLED", "mpjrun has gone");
  }

  /** Whatever may block runs in a worker, so that the end of the input is always seen. */
  private static void obey(String[] words) {
    switch (words[0]) {
      case "submit":
        inBackground(() -> heartbeats(words[1], words[2]));
        break;
      case "survey":
        inBackground(() -> survey());
        break;
      case "avoid":
        scheduler.updateBlacklist(Arrays.asList(words).subList(1, words.length), null);
        break;
      case "ask":
        long number = Long.parseLong(words[1]);
        Resource size = Resource.newInstance(Long.parseLong(words[2]), Integer.parseInt(words[3]));
        requests.put(number, new ContainerRequest(size, null, null, Priority.newInstance(0), number));
        scheduler.addContainerRequest(requests.get(number));
        break;
      case "withdraw":
        requests.keySet().forEach(ApplicationMaster::withdraw);
        break;
      case "start":
        inBackground(() -> start(words[1], words[2], words[3]));
        break;
      case "release":
        scheduler.releaseAssignedContainer(ContainerId.fromString(words[1]));
        break;
      case "adopt":
        id = ApplicationId.fromString(words[1]);
        break;
      case "finish":
        finish(words[1], words[2]);
        break;
      default: // "hurry", which only speeds up the heartbeats
    }
  }

  private static synchronized void register(ApplicationSubmissionContext job) throws Exception {
    say("submitting", id = job.getApplicationId());
    yarn.submitApplication(job);
    while (yarn.getApplicationAttempts(id).stream()
        .noneMatch(attempt -> attempt.getYarnApplicationAttemptState() == YarnApplicationAttemptState.LAUNCHED)) {
      if (yarn.getApplicationReport(id).getFinishTime() > 0) {
        throw new IOException("the application has ended");
      }
      Thread.sleep(20);
    }
    UserGroupInformation.getCurrentUser().addToken(yarn.getAMRMToken(id));
    scheduler.init(conf);
    scheduler.start();
    nodes.init(conf);
    nodes.start();
    RegisterApplicationMasterResponse reply = scheduler.registerApplicationMaster("", -1, "");
    registered = true;
    Resource most = reply.getMaximumResourceCapability();
    say("registered", reply.getQueue(), most.getMemorySize(), most.getVirtualCores(), reply.getSchedulerResourceTypes());
  }

  private static Void heartbeats(String name, String queue) throws Exception {
    ApplicationSubmissionContext job = yarn.createApplication().getApplicationSubmissionContext();
    job.setApplicationName(name);
    job.setApplicationType("mpjrun");
    job.setQueue(queue);
    job.setUnmanagedAM(true);
    job.setMaxAppAttempts(1);
    job.setAMContainerSpec(ContainerLaunchContext.newInstance(null, null, null, null, null, null));
    register(job);
    for (long hurriedAt = System.nanoTime(); ; ) {
      AllocateResponse reply = scheduler.allocate(0);
      for (Container container : reply.getAllocatedContainers()) {
        withdraw(container.getAllocationRequestId());
        containers.put(container.getId().toString(), container);
        say("granted", container.getId(), container.getAllocationRequestId(), container.getNodeId().getHost(),
            container.getResource().getMemorySize());
      }
      for (ContainerStatus status : reply.getCompletedContainersStatuses()) {
        say("completed", status.getContainerId(), status.getExitStatus(), status.getDiagnostics());
      }
      if (!requests.isEmpty() && reply.getAvailableResources() != null) {
        say("headroom", reply.getAvailableResources().getMemorySize());
      }
      if (commanded.tryAcquire(System.nanoTime() - hurriedAt < HURRY_NANOS ? 50 : 1000, TimeUnit.MILLISECONDS)) {
        commanded.drainPermits();
        hurriedAt = System.nanoTime();
      }
    }
  }

  private static void withdraw(long number) {
    ContainerRequest request = requests.remove(number);
    if (request != null) {
      scheduler.removeContainerRequest(request);
    }
  }

  private static Void survey() throws Exception {
    for (NodeReport node : yarn.getNodeReports(NodeState.NEW, NodeState.RUNNING, NodeState.UNHEALTHY)) {
      Resource all = node.getCapability();
      Resource used = node.getUsed() == null ? Resource.newInstance(0, 0) : node.getUsed();
      say("node", node.getNodeId().getHost(), all.getMemorySize(), all.getVirtualCores(), used.getMemorySize(),
          used.getVirtualCores());
    }
    QueueInfo queue = yarn.getQueueInfo(yarn.getApplicationReport(id).getQueue());
    if (queue != null && queue.getQueueConfigurations() != null) {
      for (QueueConfigurations partition : queue.getQueueConfigurations().values()) {
        Resource most = partition.getEffectiveMaxCapacity();
        if (most != null) {
          say("queue", most.getMemorySize(), most.getVirtualCores());
        }
      }
    }
    say("surveyed");
    return null;
  }

  /** The secret goes with the container's tokens. Its command and its variables are copied to its logs. */
  private static Void start(String container, String command, String secret) {
    try {
      Credentials credentials = new Credentials();
      credentials.addSecretKey(new Text("mpjrun"), secret.getBytes(StandardCharsets.UTF_8));
      DataOutputBuffer tokens = new DataOutputBuffer();
      credentials.writeTokenStorageToStream(tokens);
      nodes.startContainer(containers.get(container), ContainerLaunchContext.newInstance(
          null, null, Collections.singletonList(command), null,
          ByteBuffer.wrap(tokens.getData(), 0, tokens.getLength()), null));
    } catch (Exception error) {
      say("unstartable", container, describe(error));
    }
    return null;
  }

  /** Report why the application cannot go on: YARN may have ended it, or else we do. */
  private static void fail(Throwable error) {
    synchronized (ApplicationMaster.class) {
      try {
        // For a moment after a kill, the report still says that the application runs.
        for (int tries = 0; id != null && tries < 20; tries++, Thread.sleep(50)) {
          ApplicationReport report = yarn.getApplicationReport(id);
          if (report.getFinishTime() > 0) {
            say("ended", report.getYarnApplicationState(), report.getDiagnostics());
            Runtime.getRuntime().halt(0);
          }
        }
      } catch (Exception unknown) { // YARN has refused the submission, or is out of reach
        error.addSuppressed(unknown);
      }
      say("ended", "ERROR", describe(error));
      finish("FAILED", describe(error));
    }
  }

  /** End the application and this process. The status is 0 if YARN has confirmed that. */
  private static void finish(String status, String diagnostics) {
    new Thread(() -> {
      try {
        Thread.sleep(FINISH_MILLIS);
      } catch (InterruptedException unexpected) {
        Thread.currentThread().interrupt();
      }
      Runtime.getRuntime().halt(1);
    }).start();
    synchronized (ApplicationMaster.class) {
      try {
        if (registered) {
          scheduler.unregisterApplicationMaster(FinalApplicationStatus.valueOf(status), diagnostics, "");
        } else if (id != null) {
          yarn.killApplication(id, diagnostics);
        }
        Runtime.getRuntime().halt(0);
      } catch (Exception error) {
        System.err.println(describe(error));
        Runtime.getRuntime().halt(1);
      }
    }
  }

  private static void inBackground(Callable<Void> work) {
    workers.execute(() -> {
      try {
        work.call();
      } catch (Exception error) {
        fail(error);
      }
    });
  }

  private static String describe(Throwable error) {
    boolean isYarns = error instanceof IOException || error instanceof YarnException;
    return isYarns && error.getMessage() != null ? error.getMessage() : error.toString();
  }

  private static void say(Object... words) {
    StringBuilder line = new StringBuilder();
    try {
      for (Object word : words) {
        line.append(URLEncoder.encode(word == null ? "" : word.toString(), "UTF-8")).append(' ');
      }
    } catch (IOException impossible) {
      throw new AssertionError(impossible);
    }
    System.out.println("mpj " + line.substring(0, line.length() - 1));
  }
}
